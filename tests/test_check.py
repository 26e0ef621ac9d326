"""The checker, its command, its page and its metric, on tiny random models."""

import csv
import io
import json
import math
import re
import shutil
from itertools import product

import nbformat
import numpy as np
import pytest
import torch
import transformers
from conftest import ROOT

import selfsum
from selfsum import SelfsumError
from selfsum.checking import entailer
from selfsum.checking.calibration import Calibration
from selfsum.checking.checker import DEFAULT_CHECKER, Checker
from selfsum.checking.entailer import Entailer
from selfsum.checking.evidence import premise
from selfsum.checking.page import review_page
from selfsum.checking.verdicts import Check, Verdict
from selfsum.cli.main import main
from selfsum.data.output import write_rows
from selfsum.experiments.labelled import labelled_sets
from selfsum.metrics.evaluation import metric_names
from selfsum.text.words import Word

pytest_plugins = ["browser"]

STRONG = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
DOCUMENT = "The council closed the old bridge on Monday. Ann Lee is the mayor. She blamed the rain. Buses go round."
PAIRS = [(DOCUMENT, "The bridge shut."), ("Buses go round.", "A bus goes."), ("Rain.", "It is <mask> wet.")]


@pytest.fixture(scope="module")
def nli(classifier):
    return classifier("contradiction", "entailment", "neutral")


@pytest.mark.parametrize(
    ("labels", "settings", "yes"),
    [
        (["ENTAILMENT", "neutral", "contradiction"], {}, 0),
        (["contradiction", "neutral", "entailment"], {}, 2),
        (["entailment", "not_entailment"], {}, 0),
        (["0", "1"], {}, 1),
        (["LABEL_0", "LABEL_1"], {}, 1),
        (["fine", "made up"], {"checker_answers": "Fine"}, 0),
    ],
)
def test_a_classifier_gives_the_probability_of_its_label_for_yes(classifier, labels, settings, yes):
    name = classifier(*labels)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    expected = [model(**tokenizer(*pair, return_tensors="pt")).logits.softmax(-1)[0, yes].item() for pair in PAIRS]
    assert Entailer(name, **settings)(PAIRS) == pytest.approx(expected, abs=1e-5)


def test_a_seq2seq_model_is_read_by_the_first_token_of_its_answer(t5):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(t5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(t5)
    answers, expected = [tokenizer.encode(word)[0] for word in ("the", "and")], []
    for text, claim in PAIRS:
        inputs = tokenizer(f"{text} so {claim} right?", return_tensors="pt")
        expected += [model(**inputs, decoder_input_ids=torch.tensor([[0]])).logits[0, 0, answers].softmax(0)[0].item()]
    found = Entailer(t5, checker_prompt="{premise} so {claim} right?", checker_answers="the, and")(PAIRS)
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "folder", "whole"),
    [
        (
            "t5",
            "plain",
            'Rain fell.\n\nBased on the paragraph above can we conclude that "{}"?\n\nOPTIONS:\n- Yes\n- No',
        ),
        ("t5", "MiniCheck", "predict: Rain fell.</s>{}"),
        ("nli", "MiniCheck", "Rain fell.</s>{}"),
    ],
)
def test_a_prompt_is_tokenized_as_one_text_and_only_it_holds_special_tokens(request, tmp_path, family, folder, whole):
    name = shutil.copytree(request.getfixturevalue(family), tmp_path / folder)
    model, seen = Entailer(str(name), checker_answers="the,and" if family == "t5" else None), []
    model.model.register_forward_pre_hook(lambda *call: seen.extend(call[-1]["input_ids"].tolist()), with_kwargs=True)
    for claim in ("It is wet.", "It </s> is."):
        model([("Rain fell.", claim)])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert seen[0] == tokenizer.encode(whole.format("It is wet."))
    assert seen[1].count(tokenizer.eos_token_id) == seen[0].count(tokenizer.eos_token_id)


def test_a_long_premise_is_cut_and_the_claim_is_still_read(t5):
    model, long = Entailer(t5, checker_answers="the,and", max_checker_tokens=128), DOCUMENT * 50
    first, same, other = model([(long, "Buses go."), (long + " More.", "Buses go."), (long, "The rain fell.")])
    assert first == pytest.approx(same, abs=1e-6) and abs(first - other) > 1e-5


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["negative", "positive"], {}, "labels are negative, positive"),
        (["LABEL_0", "LABEL_1", "LABEL_2"], {}, "give it as checker_answers"),
        (["0", "1"], {"checker_prompt": "{claim}"}, "must hold {premise} and {claim}"),
        (["0", "1"], {"threshold": 2}, "between 0 and 1"),
        (["0", "1"], {"premise_word": 2}, "Did you mean 'premise_words'"),
    ],
)
def test_what_cannot_work_is_refused(classifier, labels, settings, message):
    with pytest.raises(SelfsumError, match=message):
        Checker(classifier(*labels), **settings)


def test_a_model_without_fitted_weights_keeps_its_own_probability(nli):
    claims = ["The bridge shut.", "Rain was blamed on buses."]
    (found,) = Checker(nli, context_words=0).check_all([DOCUMENT], [" ".join(claims)])
    expected = Entailer(nli)([(premise(DOCUMENT, claim, 90), claim) for claim in claims])
    assert [own.support for own in found.sentences] == pytest.approx(expected, abs=1e-6)
    assert found.support == pytest.approx(math.prod(expected), abs=1e-6) and "has not been measured" in found.caution


FITTED = json.loads((ROOT / "selfsum/checking/weights.json").read_bytes())
FINGERPRINTS = {entry["model"]: fingerprint for fingerprint, entry in FITTED.items()}


@pytest.mark.parametrize(
    ("model", "premises"),
    [
        *product([DEFAULT_CHECKER, STRONG], [["premise", "context"], ["premise"]]),
        ("cross-encoder/nli-deberta-v3-xsmall", ["premise"]),
    ],
)
def test_the_fitted_weights_pass_what_is_implied_and_flag_what_is_contradicted(model, premises):
    calibration = Calibration.of(FINGERPRINTS[model], premises)

    def support(odds):
        signals = dict.fromkeys(calibration.weights, 0) | dict.fromkeys(premises, odds)
        return calibration(signals | {f"{name} contradicts": max(-odds, 0) for name in premises})

    assert calibration.bias and support(-6) < 0.25 < calibration.threshold < 0.9 < support(6)


def test_the_same_weights_have_one_fingerprint_in_any_folder_and_precision(nli, classifier, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(nli)
    model.bfloat16().save_pretrained(tmp_path, max_shard_size="20KB")
    transformers.AutoTokenizer.from_pretrained(nli).save_pretrained(tmp_path)
    assert Checker(nli).fingerprint == Checker(tmp_path).fingerprint == Checker(nli, precision="bf16").fingerprint
    others = (
        Checker(classifier("contradiction", "entailment", "neutral", spread=0.4)),
        Checker(nli, checker_answers="neutral"),
    )
    assert Checker(nli).fingerprint not in [other.fingerprint for other in others]


def test_no_pair_is_read_twice_and_the_memory_is_bounded(nli, monkeypatch):
    monkeypatch.setattr(entailer, "_REMEMBERED", 2)
    model, read = Entailer(nli), []
    model.model.register_forward_hook(lambda *call: read.append(len(call[-1].logits)))
    first = model(PAIRS[:2] * 3)
    assert model(PAIRS[:2]) == first[:2] and sum(read) == 2
    model(PAIRS[1:])
    assert sum(read) == 3 and model(PAIRS[:1]) == pytest.approx(first[:1], abs=1e-6) and sum(read) == 4


def test_a_pronoun_is_read_with_the_sentence_before_it(nli):
    checker, first, second = Checker(nli, context_words=0, threshold=0), "Buses go round.", "She blamed the rain."
    apart, in_order = checker.check_all([DOCUMENT] * 2, [f"{first} {second}", f"Ann Lee is the mayor. {second}"])
    (together,) = Entailer(nli)([(f"{second} {first}", f"{first} {second}")])
    assert [own.support for own in apart.sentences] == pytest.approx([1, together], abs=1e-6)
    assert [own.text for own in apart.sentences[1].evidence] == [second, first] and in_order.support == 1


def test_odd_rows_leave_their_batch_mates_alone(nli):
    summaries = ["", " ...\n", "bridge shut. bridge shut.", "a " * 900, "桥关闭了 \ud83d"]
    *checks, blind = selfsum.check([DOCUMENT] * 5 + [""], [*summaries, "Buses go."], nli)
    assert [len(own.sentences) for own in checks] == [0, 0, 2, 9, 1]
    assert (checks[0].support, checks[0].supported, blind.support, blind.sentences[0].evidence) == (0, False, 0, [])
    assert checks[2].support == pytest.approx(Checker(nli).check_all([DOCUMENT], summaries[2:3])[0].support, abs=1e-6)
    with pytest.raises(SelfsumError, match="2 documents for 1 summaries"):
        selfsum.check([DOCUMENT] * 2, ["Buses go."], nli)
    with pytest.raises(SelfsumError, match="must be a text"):
        selfsum.check(DOCUMENT, None, nli)


ROWS = [
    {"id": "copied", "document": DOCUMENT, "summary": "Buses go round."},
    {
        "id": "<i>odd</i>",
        "document": f"<script>alert(1)</script> {DOCUMENT}",
        "summary": "Buses go round.\n=1+<b>Orm</b>.",
    },
    {"id": "empty", "document": DOCUMENT, "summary": ""},
]


@pytest.fixture
def command(nli, tmp_path, capsys):
    "Runs `selfsum check` on ROWS, passing only what is copied. Gives the status, stdout and stderr."
    write_rows(ROWS, tmp_path / "in.jsonl")

    def run(*arguments):
        flags = ["--checker", nli, "--threshold", "1", "--set", "markup=false", *map(str, arguments)]
        status = main(["check", str(tmp_path / "in.jsonl"), *flags])
        return status, *capsys.readouterr()

    return run


def test_the_command_prints_each_row_in_order_with_offsets_into_its_texts(command):
    status, out, err = command()
    results = list(map(json.loads, out.splitlines()))
    assert status == 0 and "Not supported: 1 of 3 sentences" in err and "A pass is no proof" in err
    assert [list(own) for own in results] == [["id", "support", "sentences"]] * 3
    sentence = results[1]["sentences"][1]
    assert list(sentence) == ["text", "start", "end", "support", "supported", "evidence", "doubted"]
    for key, spans in (("summary", [sentence, *sentence["doubted"]]), ("document", sentence["evidence"])):
        assert spans and all(ROWS[1][key][span["start"] : span["end"]] == span["text"] for span in spans)
    assert [own["id"] for own in results] == [row["id"] for row in ROWS] and sentence["doubted"][-1]["text"] == "Orm"


def test_a_table_has_a_row_for_each_sentence_and_no_formula(command, tmp_path):
    assert command("--out", tmp_path / "out.csv")[:2] == (0, "")
    table = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8-sig"))))
    assert [row["supported"] for row in table] == ["True", "True", "False", ""]
    assert table[2]["sentence"] == "'=1+<b>Orm</b>."


@pytest.mark.parametrize(("name", "message"), [("out.pdf", "one of .html, .jsonl"), ("in.jsonl", "would replace")])
def test_a_wrong_output_is_refused_in_one_line(command, tmp_path, name, message):
    status, out, err = command("--out", tmp_path / name)
    assert (status, out, err.count("\n")) == (1, "", 1) and message in err


def test_the_page_is_offline_worst_first_and_shows_text_as_text(command, tmp_path, chromium):
    command("--out", tmp_path / "review.html")
    page, requested = chromium.new_page(), []
    page.set_viewport_size({"width": 360, "height": 700})
    page.on("request", lambda request: requested.append(request.url))
    page.goto((tmp_path / "review.html").as_uri())
    assert [text.split()[0] for text in page.locator("h2").all_inner_texts()] == ["empty", "<i>odd</i>", "copied"]
    assert "=1+<b>Orm</b>." in page.locator(".flagged").inner_text() and page.locator("script, i").count() == 0
    assert len(requested) == 1 and page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_notebook_shows_the_sentence_beside_its_evidence(nli):
    shown = selfsum.check(DOCUMENT, "The bridge closed on Friday.", nli)._repr_html_()
    assert '<mark class="doubted">Friday</mark>' in shown and 'old <mark class="match">bridge</mark> on Monday' in shown


@pytest.mark.parametrize(
    ("support", "doubted", "narrow"), [(0.98, [], 0), (0.78, [], 1), (0.98, [Word("It", 0, 2)], 1)]
)
def test_a_narrow_pass_looks_like_one(support, doubted, narrow):
    check = Check(support, [Verdict("It sank.", 0, 8, support, True, [], doubted)], "", "It sank.")
    page = review_page([check], [0])
    assert (
        page.count('"claim narrow"') == page.count("<b>Narrow pass:") == narrow and f"Narrow passes: {narrow}" in page
    )


def test_faithfulness_is_a_metric_only_when_asked_for(nli):
    summaries = ["Buses go round.", "Buses go round. The bridge shut.", ""]
    result = selfsum.evaluate(summaries, documents=[DOCUMENT] * 3, metrics="faithfulness", faithfulness_model=nli)
    middle = selfsum.check(DOCUMENT, summaries[1], nli)
    assert [row["faithfulness"] for row in result.rows] == pytest.approx([1, middle.support, 0], abs=1e-6)
    assert [row["faithfulness_sentences"] for row in result.rows] == [1, 0.5 + 0.5 * middle.supported, 0]
    assert "faithfulness" not in [*metric_names("all"), *selfsum.evaluate(summaries, documents=[DOCUMENT] * 3)]


@pytest.mark.parametrize("labelled", [True, False])
def test_chapter_12_measures_the_checker(execute, nli, t5, tmp_path, labelled):
    true, false = "Buses go round.", "Zebras won in Paris."
    documents = [{"doc_id": i, "document": f"{DOCUMENT} It is day {i}."} for i in range(10)]
    marked = [
        row
        | {"system": summary, "summary": summary, "scores": {"consistency": 5 if summary == true else 1}}
        | ({} if summary == true else {"spans": [{"start": 0, "end": len(false)}]})
        for row in documents
        for summary in (true, false)
    ]
    if labelled:
        write_rows([row | {"summary": true, "edited": false} for row in documents], tmp_path / "d/judged/bump.jsonl")
        write_rows(marked, tmp_path / "d/judged/summeval.jsonl")
        write_rows([{"spans": []} | row for row in marked], tmp_path / "d/spans/cliff_xsum.jsonl")
    execute(
        "12_checking.ipynb",
        data="d",
        documents=dict.fromkeys(["bump", "summeval", "cliff_xsum", "frank_xsum"]),
        checker=nli,
        entailment_model=nli,
        support_model=t5,
    )
    shown = json.dumps([cell.get("outputs") for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells])
    shown = " ".join(re.sub(r"<[^>]*>", " ", shown).split())
    assert "There is no frank_xsum.jsonl" in shown and ("image/png" in shown) == labelled
    # The true summary is copied, so any model ranks it first.
    lines = ["bump, the edited summary scores lower 7 14", "summeval, Spearman for each document 7 14", "checker above"]
    assert [f"{line} 1.000" in shown for line in lines] == [labelled] * 3


def test_sets_that_share_articles_are_divided_together(tmp_path):
    for name, ids in {"judged/frank_xsum": range(10), "spans/cliff_xsum": range(2, 10, 2)}.items():
        write_rows([{"doc_id": i, "spans": []} for i in ids], tmp_path / f"{name}.jsonl")
    parts = [labelled_sets(tmp_path, part, {"cliff_xsum": None})["cliff_xsum"] for part in ("tune", "report")]
    assert [[row["doc_id"] for row in rows] for rows in parts] == [[2], [8, 6, 4]]


def test_diasumfact_is_read_from_its_makers_file_and_each_part_has_both_kinds_of_talk(tmp_path):
    marks = {"Ann paid.": "No Error", "Bob did.": "EntE"}
    rated = {"sentence_annotations": [{"sentence": a, "annotation": [{"error_class": b}]} for a, b in marks.items()]}
    talk = {"utterances": ["Ann: I paid.", "Bob: Good."], "annotations": {"one": rated, "two": rated}}
    talks = {str(i): talk | {"dataset_name": ["QMSum", "SAMSum"][i % 2]} for i in range(30)}
    (tmp_path / "annotations.json").write_text(json.dumps(talks))
    for part, size in (("tune", 9), ("report", 21)):
        rows = labelled_sets(tmp_path, part, {"diasumfact": None}, {"diasumfact": 1})["diasumfact"]
        assert len(rows) == size and {row["doc_id"][0] for row in rows} == {"q", "s"} and not rows[0]["true"]
    assert [rows[0]["summary"][one["start"] : one["end"]] for one in rows[0]["sentences"] if one["errors"]] == [
        "Bob did."
    ]


def test_fitting_recovers_the_weights_that_made_the_labels(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from fit_checker import fit

    rng = np.random.default_rng(0)
    odds = rng.normal(size=(3000, 2))
    true = (rng.random(odds.shape) < 1 / (1 + np.exp(-1 - 2 * odds))).all(1)
    found = fit([[{"premise": value} for value in row] for row in odds], true, ["bias", "premise"], {})
    assert (found["bias"], found["premise"]) == pytest.approx((1, 2), abs=0.2)
