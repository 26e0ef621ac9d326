"""The predictor reward against plain loops over the model, and its edge cases."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from selfsum import PredictorReward, SelfsumError
from selfsum.data.corpus import head, load_corpus
from selfsum.models.predictor import Pair
from selfsum.reward.idf import IDF
from selfsum.reward.predictor import loss_changes, summary_scores

DOCUMENT = "The council closed the old bridge on Monday, and buses now take the long road past the school."
SUMMARY = "Council closes Orm bridge to buses"


def values(rewards):
    return torch.tensor([span.value for span in rewards.spans])


def plain_losses(model, source, target, **inputs):
    "The loss on each token of `target` from the model's own logits. BART's labels start with a forced <s>."
    forced = [0] if model.config.model_type == "bart" else []
    labels = torch.tensor([forced + target])
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([source]), labels=labels, **inputs).logits
    return torch.nn.functional.cross_entropy(logits[0], labels[0], reduction="none")[len(forced) :]


def load(name, **options):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, **options).eval()
    return model, transformers.AutoTokenizer.from_pretrained(name)


def one_mask_at_a_time(name, prompt, loss_reducer, samples_reducer, weights=1.0):
    "The thesis's formula, with two-word masks of <unk>."
    model, tokenizer = load(name)
    pieces = [
        tokenizer.encode(" " * (i > 0) + word, add_special_tokens=False) for i, word in enumerate(SUMMARY.split())
    ]
    source = tokenizer.encode(prompt + SUMMARY)
    word_of = [i for i, piece in enumerate(pieces) for _ in piece]
    first = len(source) - 1 - len(word_of)
    target = tokenizer.encode(DOCUMENT, add_special_tokens=False)
    unmasked, confusions = plain_losses(model, source, target), [[] for _ in word_of]
    for start in range(-1, len(pieces)):
        hidden = [i for i, word in enumerate(word_of) if word in (start, start + 1)]
        masked = [tokenizer.unk_token_id if i - first in hidden else token for i, token in enumerate(source)]
        change = (plain_losses(model, masked, target) - unmasked) * weights
        for i in hidden:
            confusions[i].append(float(change.mean() if loss_reducer == "average" else change.max()))
    reduce = {"min": min, "max": max, "average": lambda own: sum(own) / len(own)}[samples_reducer]
    return torch.tensor([reduce(own) for own in confusions])


@pytest.mark.parametrize("loss_reducer", ["average", "max"])
@pytest.mark.parametrize("samples_reducer", ["min", "average", "max"])
@pytest.mark.parametrize("family", ["bart", "t5"])
def test_exact_equals_a_plain_loop(family, loss_reducer, samples_reducer, request):
    name, reducers = request.getfixturevalue(family), dict(loss_reducer=loss_reducer, samples_reducer=samples_reducer)
    reward = PredictorReward(name, estimator="exact", mask_token="<unk>", batch_tokens=200, **reducers)
    expected = one_mask_at_a_time(name, reward.predictor.prompt, **reducers)
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(values(reward([DOCUMENT], [SUMMARY])[0]), expected, atol=1e-4, rtol=0)


def test_exact_equals_a_plain_loop_on_a_real_model_with_idf():
    name, idf = "google/flan-t5-small", IDF({"the": 1.0, "and": 1.5, "bridge": 4.0})
    reward = PredictorReward(name, idf, estimator="exact", mask_token="unk", idf_power=2)
    tokenizer = reward.predictor.tokenizer
    weights = torch.tensor(
        [
            {"the": 1.0, "and": 1.5}.get(word.lower(), 4.0) ** 2
            for word in DOCUMENT.split()
            for _ in tokenizer.tokenize(word)
        ]
    )
    expected = one_mask_at_a_time(name, reward.predictor.prompt, "average", "min", weights / weights.mean())
    torch.testing.assert_close(values(reward([DOCUMENT], [SUMMARY])[0]), expected, atol=1e-4, rtol=0)


def test_a_real_model_gains_from_a_documents_summary_and_not_from_anothers():
    "Chapter 4's example, which test_chapters.py runs on a model that knows the texts by heart."
    example, unrelated = head(load_corpus("sample").validation, 3)[::-2]
    flan = PredictorReward("google/flan-t5-small", max_document_tokens=64, precision="float32").predictor
    summaries = [row["references"][0] for row in (example, unrelated)]
    true, other = summary_scores(flan, [example["document"]] * 2, summaries)
    assert true > max(other, 0)


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_gradient_equals_finite_differences_under_eager_attention(family, request):
    name = request.getfixturevalue(family)
    reward = PredictorReward(name, IDF({"the": 1.0, "bridge": 3.0}), idf_power=1)
    model = load(name, attn_implementation="eager")[0].double()
    source, target = reward.predictor.source(SUMMARY), reward.predictor.target(DOCUMENT).body
    body = range(len(source.head), len(source.head) + len(source.body))

    def loss(i, step):
        bias = torch.tensor([-1.5 * (k in body) + step * (k == i) for k in range(len(source.ids))]).double()
        losses = plain_losses(model, source.ids, target, attention_mask=bias.view(1, 1, 1, -1))
        return float((losses * reward.weights(DOCUMENT)).mean())

    expected = torch.tensor([(loss(i, -0.02) - loss(i, 0.02)) / 0.04 for i in body])
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(values(reward([DOCUMENT], [SUMMARY])[0]), expected, atol=5e-5, rtol=0.01)


def test_a_decoder_only_predictor_reads_the_summary_as_its_prefix(gpt2):
    reward = PredictorReward(gpt2)
    predictor, source = reward.predictor, reward.predictor.source(SUMMARY)
    target = predictor.target(DOCUMENT).body
    ids = torch.tensor([source.ids + target])
    labels = torch.tensor([[-100] * len(source.ids) + target])
    assert predictor.tokenizer.decode(ids[0], skip_special_tokens=True) == f"{SUMMARY}\n\n{DOCUMENT}"
    torch.testing.assert_close(
        predictor.losses([Pair(source.ids, target)])[0].mean(), predictor.model(ids, labels=labels).loss
    )

    bias = torch.zeros(ids.shape[1])
    bias[1 : 1 + len(source.body)] = -1.5
    mask = torch.full((ids.shape[1],) * 2, -torch.inf).triu(1) + bias.requires_grad_()
    predictor.model(ids, attention_mask=mask[None, None], labels=labels).loss.backward()
    torch.testing.assert_close(values(reward([DOCUMENT], [SUMMARY])[0]), -bias.grad[1 : 1 + len(source.body)])


@pytest.mark.parametrize("estimator", ["exact", "gradient"])
@pytest.mark.parametrize("family", ["bart", "t5", "gpt2"])
def test_odd_rows_are_finite_and_leave_their_batch_mates_alone(family, estimator, request, rows):
    reward = PredictorReward(request.getfixturevalue(family), estimator=estimator, max_document_tokens=60)
    odd = ["", " ", "\n", "Dvořák's 3.5% 😀", "a <mask> </s> b", "市长 辞职", "x", "fine"]
    documents = [DOCUMENT, *(row["document"] for row in rows[: len(odd) - 1]), ""]
    first, *others = reward.explain_all(documents, [SUMMARY, *odd])
    alone = reward.explain(DOCUMENT, SUMMARY)
    assert first.score == pytest.approx(alone.score, abs=1e-5)
    assert [word.value for word in first.words] == pytest.approx([word.value for word in alone.words], abs=1e-5)
    for text, explained in zip(odd, others, strict=True):
        assert [text[start:end] for start, end, _ in explained.words] == text.split()
        assert all(math.isfinite(value) for value in (explained.score, *(word.value for word in explained.words)))
    assert [explained.score for explained in (*others[:3], others[-1])] == pytest.approx([0] * 4, abs=1e-5)


def test_score_is_the_loss_saved_against_an_empty_summary(bart):
    model, tokenizer = load(bart)
    target = tokenizer.encode(DOCUMENT, add_special_tokens=False)
    empty, given = (plain_losses(model, tokenizer.encode(text), target).mean() for text in ("", SUMMARY))
    assert PredictorReward(bart).explain(DOCUMENT, SUMMARY).score == pytest.approx(float(empty - given), abs=1e-5)


@pytest.mark.parametrize(("estimator", "pool"), [("gradient", torch.sum), ("exact", torch.mean)])
def test_a_word_pools_its_tokens(bart, estimator, pool):
    reward = PredictorReward(bart, estimator=estimator, mask_strategy="tokenwise")
    tokens = values(reward([DOCUMENT], ["Ormskirk"])[0])
    assert len(tokens) > 1
    assert reward.explain(DOCUMENT, "Ormskirk").words[0].value == pytest.approx(float(pool(tokens)), abs=1e-6)


def test_a_token_that_no_mask_hid_does_not_lower_its_words_reward(bart):
    masks = dict(mask_strategy="random_variable_bursts", burst_length=1, mask_count=1)
    reward = PredictorReward(bart, estimator="exact", **masks)
    tokens = values(reward([DOCUMENT], ["Ormskirk"])[0])
    assert len(tokens) > 1 == tokens.count_nonzero()
    assert reward.explain(DOCUMENT, "Ormskirk").words[0].value == pytest.approx(float(tokens.sum()))


def test_a_literal_mask_token_is_text(bart):
    predictor = PredictorReward(bart).predictor
    assert predictor.tokenizer.mask_token_id not in predictor.source("a <mask> b").ids


def test_a_missing_embedding_is_refused_at_load(make_model, t5):
    with pytest.raises(SelfsumError, match="no embedding for its token"):
        PredictorReward(make_model("bart", vocab_size=499))
    with pytest.raises(SelfsumError, match="no embedding for <mask>"):
        PredictorReward(t5, estimator="exact", mask_token="mask")


@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_a_document_past_the_last_position_is_cut_or_windowed(family, request):
    cut = PredictorReward(request.getfixturevalue(family), max_document_tokens=5000)
    windowed, long = cut.using(long_documents="windows"), " ".join([DOCUMENT] * 45)
    assert len(cut.weights(long)) <= 1024 < 1500 < len(windowed.weights(long))
    assert cut.predictor.cuts(long) and not cut.predictor.cuts(DOCUMENT) and not windowed.predictor.cuts(long)
    assert cut.explain(long, SUMMARY).score != windowed.explain(long, SUMMARY).score
    assert math.isfinite(cut.explain(DOCUMENT, long).score)


@pytest.mark.parametrize("estimator", ["exact", "gradient"])
def test_windows_average_over_the_stretches(t5, estimator):
    head, tail = "The council closed the old bridge", "on Monday"
    reward = PredictorReward(t5, estimator=estimator, mask_token="unk", samples_reducer="average")
    n, m = len(reward.weights(head)), len(reward.weights(tail))
    (whole,) = reward.using(max_document_tokens=n, long_documents="windows")([f"{head} {tail}"], [SUMMARY])
    first, second = map(values, reward([head, tail], [SUMMARY] * 2))
    torch.testing.assert_close(values(whole), (n * first + m * second) / (n + m))


def test_the_predictor_never_holds_all_logits_or_a_weight_gradient(bart):
    reward, rows_seen = PredictorReward(bart), []
    reward.predictor.model.lm_head.register_forward_hook(lambda _, __, logits: rows_seen.append(logits.numel()))
    reward([DOCUMENT], [SUMMARY])
    reward.using(estimator="exact")([DOCUMENT], [SUMMARY])
    assert rows_seen and not any(rows_seen)
    assert all(weight.grad is None for weight in reward.predictor.model.parameters())


@pytest.mark.parametrize("estimator", ["exact", "gradient"])
def test_bf16_gives_float32_rewards_close_to_the_full_ones(t5, estimator):
    full = PredictorReward(t5, estimator=estimator, precision="float32")
    pair = Pair(full.predictor.source(SUMMARY).ids, full.predictor.target(DOCUMENT).body)
    half = full.using(precision="bf16")
    assert half.predictor.losses([pair])[0].dtype == torch.float32
    exact, rough = (values(reward([DOCUMENT], [SUMMARY])[0]) for reward in (full, half))
    assert not torch.equal(exact, rough) and torch.corrcoef(torch.stack([exact, rough]))[0, 1] > 0.9


def test_it_works_under_no_grad_and_from_two_threads(t5):
    reward = PredictorReward(t5)
    with torch.no_grad():
        expected = reward([DOCUMENT], [SUMMARY])[0].total
    with ThreadPoolExecutor(2) as pool:
        totals = list(pool.map(lambda _: reward([DOCUMENT], [SUMMARY])[0].total, range(100)))
    assert totals == pytest.approx([expected] * 100)


def test_a_python_tokenizer_and_another_architecture(tmp_path):
    config = transformers.PegasusConfig(vocab_size=384, d_model=16, encoder_layers=1, decoder_layers=1)
    transformers.PegasusForConditionalGeneration(config).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    explained = PredictorReward(tmp_path).explain(DOCUMENT, "Orm bridge")
    assert len(explained.words) == 2 and all(word.value for word in explained.words)


def test_idf_follows_the_thesis():
    idf = IDF.fit(["The ferry sank", "the ferry left", "the ferry", "the bus 7"])
    assert idf.table == pytest.approx({"the": 1.0, "ferry": math.log(5 / 4) + 1})
    assert idf.of("The-ferry's") == pytest.approx((1 + 2 * idf.table["ferry"]) / 3)
    assert IDF.fit(["one document"]).weights("a b", [(0, 1), (2, 3)], power=2).tolist() == [1, 1]


def test_idf_power_without_a_table_is_refused(t5):
    with pytest.raises(SelfsumError, match="needs IDF weights"):
        PredictorReward(t5, idf_power=1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU.")
@pytest.mark.parametrize("estimator", ["exact", "gradient"])
def test_on_cuda_the_default_is_bf16(bart, estimator):
    reward = PredictorReward(bart, estimator=estimator)
    assert reward.predictor.model.device.type == "cuda" and reward.settings.bf16 == torch.cuda.is_bf16_supported(False)
    assert values(reward([DOCUMENT], [SUMMARY])[0]).isfinite().all()


def test_text_without_spaces_is_masked_in_parts(bart):
    reward = PredictorReward(bart, estimator="exact", word_burst_length=1)
    masks, _ = loss_changes(reward.predictor, reward.masker, DOCUMENT, "渡轮搁浅 ferry", reward.settings)
    assert len(masks) == 5 and (masks.sum(0) == 1).all()


def test_a_changed_prompt_takes_effect_and_leaves_the_original_alone(t5):
    reward = PredictorReward(t5)
    before, changed = reward([DOCUMENT], [SUMMARY]), reward.using(predictor_prompt="Go on: ")([DOCUMENT], [SUMMARY])
    assert changed == PredictorReward(t5, predictor_prompt="Go on: ")([DOCUMENT], [SUMMARY]) != before
    assert reward([DOCUMENT], [SUMMARY]) == before
