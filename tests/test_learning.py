"""The predictor's reward, and nothing else, teaches a random policy to say what a document is about.

An invented document is a topic, then filler words and the topic again. The predictor learns to write it from a hint.
"""

import random
from statistics import fmean

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import selfsum
from selfsum.data.output import write_rows
from selfsum.reward.predictor import summary_scores

TOPICS, FILLERS = ["ferry", "bridge", "choir", "storm"], ["the", "a", "of", "and", "in", "on", "to", "by"]
WORDS = ["<pad>", "</s>", "<unk>", *TOPICS, *FILLERS]


def text(topic, times, length, rng):
    return " ".join(rng.sample([topic] * times + rng.choices(FILLERS, k=length - times), length))


def invent(topic, rng):
    return f"{topic} {text(topic, 1, 4, rng)}"


def random_t5(seed):
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    names = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    sizes = dict(vocab_size=len(WORDS), d_model=32, d_kv=16, d_ff=32, num_layers=1, num_heads=2)
    torch.manual_seed(seed)
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, dropout_rate=0.0)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)
    model = transformers.T5ForConditionalGeneration(config)
    model.decoder.final_layer_norm.weight.data *= 0.3  # or else a random T5 mostly repeats the token before
    return model, tokenizer


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    "A folder with a random policy, a trained predictor and documents without summaries; and held-out documents."
    folder, rng = tmp_path_factory.mktemp("task"), random.Random(0)
    model, tokenizer = random_t5(0)
    # `gradient` is a slope in the decoder's attention to a token. That says little if the encoder has copied the token
    # elsewhere, or if attention to it is saturated, and so small a model does both. This one reads a bag of words.
    for layer in (model.encoder.block[0].layer[0].SelfAttention.o, model.decoder.block[0].layer[1].EncDecAttention.q):
        layer.weight.requires_grad_(False).zero_()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(200):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 200)
        topics = rng.choices(TOPICS, k=48)
        named = [topic if rng.random() < 0.8 else rng.choice(TOPICS) for topic in topics]  # so that it is not too sure
        hints = [text(topic, rng.randint(0, length), length, rng) for topic in named for length in [rng.randint(0, 2)]]
        batch = tokenizer(hints, text_target=[invent(t, rng) for t in topics], padding=True, return_tensors="pt")
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    for name, parts in {"predictor": (model, tokenizer), "policy": random_t5(1)}.items():
        for part in parts:
            part.save_pretrained(folder / name)
    documents = list(dict.fromkeys(invent(topic, rng) for topic in TOPICS * 40))
    write_rows([{"document": document} for document in documents[:-20]], folder / "documents.jsonl")
    return folder, documents[-20:]


def outcome(task, **settings):
    "After training, the mean score of the held-out summaries, and the share that name their topic and no other."
    folder, held_out = task
    models = {"model": folder / "policy", "predictor": folder / "predictor"}
    sizes = dict(updates=40, batch_size=16, samples=4, max_new_tokens=1, validation_documents=2, test_documents=0)
    method = dict(algorithm="reinforce", learning_rate=3e-3, gamma=0.0, beta=0.3, kl_target=None)
    method |= dict(normalize_returns=True, guards=False, freeze_encoder=False, preset="plain")
    run = selfsum.train(folder / "documents.jsonl", **models | sizes | method | settings)
    summaries = selfsum.summarize(held_out, run)
    scores = summary_scores(selfsum.PredictorReward(str(folder / "predictor")).predictor, held_out, summaries)
    topics = [[set(own.split()) & set(TOPICS) for own in texts] for texts in (held_out, summaries)]
    return fmean(scores), fmean(true == named for true, named in zip(*topics, strict=True))


@pytest.mark.parametrize("estimator", ["gradient", "exact"])
def test_the_predictors_reward_raises_the_held_out_score(task, estimator):
    score, right = outcome(task, estimator=estimator, mask_token="unk", mask_strategy="tokenwise")
    assert score > 0.07 and right > 0.9  # a policy that does not read is right once in four


def test_the_same_reward_for_shuffled_documents_does_not(task):
    reward, rng = selfsum.PredictorReward(str(task[0] / "predictor")), random.Random(0)
    score, right = outcome(task, reward=lambda documents, own: reward(rng.sample(documents, len(documents)), own))
    assert score < 0.04 and right < 0.5
