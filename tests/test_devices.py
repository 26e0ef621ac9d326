"""Choosing a device, and what can be learnt of a GPU without one."""

import os

import pytest
import torch
import transformers
from simulated_cuda import CUDA

import selfsum
from selfsum import PredictorReward, SelfsumError
from selfsum.models import devices
from selfsum.models.kinds import load_summarizer
from selfsum.rl.policy import Policy, PolicySettings
from selfsum.sft import trainer
from selfsum.training.beginning import announce
from selfsum.training.planning import plan_training

DOCUMENTS = ["Bus late.", "The council closed the old bridge on Monday. It will open again in May."]


def test_the_simulation_raises_where_cuda_would(cuda):
    there = torch.ones(2, device=CUDA) * torch.tensor(2)
    assert there.device == CUDA and there.cpu().numpy().tolist() == [2, 2] and cuda.waits == 1
    for mistake in (lambda: there + torch.ones(2), there.numpy, lambda: torch.ones(3)[there.long()]):
        with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
            mistake()


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "reinforce", "estimator": "exact", "mask_token": "near", "sampler": "contrastive"},
        {"algorithm": "self-critical", "reward": "rouge + score", "rl_weight": 0.9, "credit": "attention"},
        {"algorithm": "value-baseline", "kl_strategy": "rmse", "top_k": 5, "shortlist": 100},
        {"algorithm": "ppo", "keep_best": True, "num_beams": 2},
        {"algorithm": "leave-one-out", "words": 5, "warm_start_documents": 2, "gradient_checkpointing": True},
    ],
    ids=lambda settings: settings["algorithm"],
)
def test_a_whole_run_keeps_its_tensors_on_the_device(settings, tiny, chat_model, random_checker, cuda):
    if "words" in settings:
        settings = settings | {"model": chat_model, "checker": random_checker}
    brief = {"updates": 1, "batch_size": 2, "validation_documents": 1, "test_documents": 2}
    assert selfsum.train("sample", **tiny | brief | settings).finished and cuda.waits


def test_strong_runs_there_and_quick_mentions_it(chat_model, t5, random_checker, cuda, capsys):
    models = {"model": chat_model, "predictor": t5, "checker": random_checker, "judge": None, "truth_judge": None}
    brief = {"updates": 1, "batch_size": 1, "warm_start_documents": 1, "validation_documents": 1, "test_documents": 0}
    run = selfsum.train("sample", preset="strong", words=2, **models | brief)
    assert run.finished and run.config["max_document_tokens"] == 2048
    assert "sized for a CPU" not in capsys.readouterr().err
    for device, mentioned in (("auto", True), ("cpu", False)):
        config, run, notes = plan_training({"dataset": "sample", "device": device})
        announce({"training": config.flat()}, run, notes)
        assert ("the preset strong" in capsys.readouterr().err) == mentioned


def test_the_checker_and_verified_summaries_keep_theirs(t5, bart, random_checker, cuda):
    for checker in (random_checker, t5):
        assert selfsum.check(DOCUMENTS[1], "The bridge is shut.", checker=checker).sentences
    assert selfsum.summarize(DOCUMENTS[1], bart, verify=True, checker=random_checker, predictor=t5, words=5)


@pytest.mark.parametrize("family", ["bart", "t5", "chat_model"])
def test_sampling_waits_for_the_device_once_in_several_tokens(family, request, cuda):
    policy, waits = Policy(load_summarizer(request.getfixturevalue(family)), PolicySettings(samples=2, eos_ban=40)), []
    for length in (8, 8, 40):  # the first tries out the model
        policy.summarizer.configure(max_new_tokens=length)
        before = cuda.waits
        policy.sample(DOCUMENTS)
        waits.append(cuda.waits - before)
    assert waits[2] - waits[1] <= 32 / 4


def test_rows_that_end_between_two_waits_end_where_they_would_on_a_cpu(bart, cuda):
    written = []
    for device in ("auto", "cpu"):
        policy = Policy(load_summarizer(bart, max_new_tokens=20, device=device), PolicySettings(eos_ban=0, top_k=50))
        policy.model.final_logits_bias[0, policy.end] = 4
        luck, decoder = torch.rand(12, 20, generator=torch.Generator().manual_seed(0)), policy.summarizer.decoder
        sequences, choices = policy._sampler.draw(decoder(*policy.summarizer.inputs(DOCUMENTS)), 2, 6, "sample", luck)
        written.append((sequences, [own.tolist() for own in choices], policy.model.device.type))
    assert written[0][:2] == written[1][:2] and [own[2] for own in written] == ["cuda", "cpu"]
    assert len(set(map(len, written[0][0]))) > 3


def test_the_setting_puts_every_model_of_a_run_on_its_device(tiny, random_checker, cuda):
    selfsum.train("sample", **tiny | {"device": "cpu", "checker": random_checker, "updates": 1})
    assert not cuda.waits


@pytest.mark.parametrize(("device", "cause"), [("cuda:7", "There is no device cuda:7"), ("gpu", "must be auto, cpu")])
def test_a_device_that_is_not_there_is_refused(device, cause, bart):
    with pytest.raises(SelfsumError, match=cause):
        PredictorReward(bart, device=device)


def test_accelerate_launch_cpu_is_heeded(monkeypatch):
    from selfsum.runs import ranks

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(ranks, "PartialState", dict)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "True")
    assert ranks.process_state() == {"cpu": True}


@pytest.mark.skipif(os.name != "posix", reason="The stand-in for the driver's program is a shell script.")
def test_a_gpu_that_torch_cannot_use_is_mentioned_once(bart, tmp_path, monkeypatch, capsys):
    (program := tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho '| Driver Version: 550.54  CUDA Version: 12.4 |'\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    caches = devices.unusable_gpu, devices.mention_unusable_gpu
    try:
        [own.cache_clear() for own in caches], load_summarizer(bart), load_summarizer(bart)
    finally:
        [own.cache_clear() for own in caches]
    assert capsys.readouterr().err.count("supports CUDA up to 12.4. Install a torch that was built for CUDA 12.") == 1


def test_compiling_is_tried_first_and_tf32_is_restored(monkeypatch, capsys):
    def without_triton(_):
        raise RuntimeError("Cannot find a working triton installation")

    monkeypatch.setattr(torch, "compile", without_triton)
    assert not trainer._compiles(torch.device("cpu")) and "triton" in capsys.readouterr().err
    before = torch.backends.cuda.matmul.fp32_precision
    with trainer._tf32_restored():
        transformers.utils.import_utils.enable_tf32(True)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.backends.cuda.matmul.fp32_precision == before != "tf32"
