"""`words`: one setting for the length, whole sentences, and no loops."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import selfsum
from selfsum.models.kinds import load_summarizer
from selfsum.models.length import endings, is_whole, loops
from selfsum.models.summarizer import scaled_decay
from selfsum.training.planning import plan_training

LONG = "The council closed the old bridge on Monday after a survey found cracks. " * 12


@pytest.mark.parametrize(
    ("text", "ended", "words", "expected"),
    [
        ("Orm won. Fans sang all night long. Rain fell on the town", False, 50, "Orm won. Fans sang all night long."),
        ("Orm won. Fans sang all night long. Rain fell.", True, 3, "Orm won."),
        ("Orm won the cup", True, 5, "Orm won the cup."),
        ("Orm won the big cup. Orm won the big match. Fans sang.", True, 50, "Orm won the big cup. Fans sang."),
        ("Mara Osei won. Fans cheered Mara Osei.", True, 50, "Mara Osei won. Fans cheered Mara Osei."),
        ("Orm won. It was ruled on by Mr.", False, 50, "Orm won."),
        (
            "The ferry hit a sandbank at dawn, and the crew of the",
            False,
            20,
            "The ferry hit a sandbank at dawn, and the crew of...",
        ),
        ("Orm won 1-6-1-6-1-6-1-6-1-6-1-6 today.", True, 20, "Orm won..."),
        ("Osei won 6-4 6-4 6-4 and $2,000,000,000.", True, 20, "Osei won 6-4 6-4 6-4 and $2,000,000,000."),
        ("The rail strike is over", True, 20, "The rail strike is over."),
        ('She said: "We won."', True, 20, 'She said: "We won."'),
        ("", True, 20, ""),
    ],
)
def test_endings_by_hand(text, ended, words, expected):
    assert endings(text, ended, words)[0] == expected


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(["Orm", "won", "the", "cup,", "fans", "sang.", "Why?"]), min_size=1), st.booleans())
def test_any_text_comes_to_whole_sentences_with_no_loop(words, ended):
    for option in endings(" ".join(words), ended, 10):
        keys = [word.strip(".,?").lower() for word in option.split()]
        assert is_whole(option) and set(keys) <= {word.strip(".,?").lower() for word in words}
    assert not loops(endings(" ".join(words), ended, 1)[0])


@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_a_model_that_never_ends_gives_no_loop(family, request):
    (summary,) = selfsum.summarize([LONG], request.getfixturevalue(family), words=8)
    assert is_whole(summary) and not loops(summary) and len(summary.split()) <= 12


def limits(model, **settings):
    own = load_summarizer(model, **settings).settings
    return own.words, own.min_new_tokens, own.max_new_tokens


def test_words_is_stored_and_explicit_token_limits_win(tiny, bart):
    assert limits(bart, words=30) == (30, 30, 74) and limits(bart, words=30, max_new_tokens="20") == (30, 10, 20)
    assert limits(bart, words=5, min_new_tokens=60) == (5, 60, 74)
    run = selfsum.train("sample", **tiny | {"words": 9, "test_documents": 0})
    assert (run.config["target_words"], run.config["eos_ban"]) == (9, 6)
    assert limits(run.model) == (9, 6, 12) and limits(run.model, words=40) == (40, 40, 94)


def test_another_length_over_a_runs_config_brings_its_own_limits(trained):
    config, *_ = plan_training({"config": trained.folder / "config.json", "out": "new", "words": 100, "eos_ban": 7})
    assert (config.summarizer.max_new_tokens, config.rl.target_words, config.rl.eos_ban) == (214, 100, 7)


def test_prompts_change_with_words_alone(gpt2, t5, make_model):
    flan = make_model("t5", feed_forward_proj="gated-gelu")
    assert load_summarizer(flan).settings.prompt == load_summarizer(t5, words=9).settings.prompt == "summarize: "
    assert load_summarizer(flan, words=9).settings.prompt.startswith("Write highlights")
    assert load_summarizer(flan, words=9, prompt="Mine: ").settings.prompt == "Mine: "
    assert "one sentence" in load_summarizer(gpt2).settings.prompt
    assert "about 9 words" in load_summarizer(gpt2, words=9).settings.prompt


@pytest.mark.parametrize(
    ("settings", "words", "gated"),
    [
        ({"dataset": "sample"}, 40, True),
        ({"dataset": "xsum", "preset": "quick"}, 40, True),
        ({"dataset": "cnndm", "preset": "quick"}, 50, True),
        ({"dataset": "sample", "checker": None}, 40, False),
        ({"dataset": "sample", "reward": "rouge"}, 40, True),
        ({"dataset": "sample", "preset": "plain"}, None, False),
        ({"dataset": "xsum.csv"}, 50, True),
        ({"dataset": "xsum", "preset": "thesis"}, None, False),
    ],
)
def test_the_defaults_of_new_runs(settings, words, gated):
    config, *_ = plan_training(settings)
    assert (config.summarizer.words, config.rl.target_words, bool(config.gate.checker)) == (words, words, gated)


@pytest.mark.parametrize("family", ["bart", "gpt2"])
@pytest.mark.parametrize("beams", [1, 2])
def test_the_thesis_s_decay_shortens_where_today_s_formula_would_not(request, family, beams):
    settings = dict(max_new_tokens=30, num_beams=beams, length_decay_start=4, length_decay_factor=0.5)
    writer = load_summarizer(request.getfixturevalue(family), **settings)
    assert len(writer.generate(["The bridge is closed."])[0]) == 30
    writer.configure(length_decay_scales=True)
    assert 4 < len(writer.generate(["The bridge is closed."])[0]) < 12
    scores = scaled_decay(replace(writer.settings, num_beams=2), 1, given=1)(
        torch.zeros(1, 8), torch.full((1, 2), -8.0)
    )
    assert scores.tolist() == [[-8, -8 * 0.5**3]]
