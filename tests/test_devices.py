"""Choosing a device, and what can be learnt of a GPU without one."""

import json
import os
import subprocess
import sys

import pytest
import torch
import transformers
from accelerate import PartialState
from conftest import ROOT
from simulated_cuda import CUDA

import selfsum
from selfsum import PredictorReward, SelfsumError
from selfsum.inference.jobs import Scoring
from selfsum.models import devices
from selfsum.models.kinds import load_summarizer
from selfsum.reward.wrapper import Batch
from selfsum.rl.policy import Policy, PolicySettings
from selfsum.runs import ranks
from selfsum.sft import trainer
from selfsum.training.beginning import announce
from selfsum.training.planning import choose_preset, plan_training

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


@pytest.fixture
def card(monkeypatch):
    "Makes PyTorch report a GPU of this capability, and a build with code for these architectures."

    def fit(capability, built="sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"):
        answers = dict(is_available=True, device_count=1, get_device_name="Tesla V100")
        for name, answer in (answers | dict(get_device_capability=capability, get_arch_list=built.split())).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(devices, "unusable_gpu", devices.unusable_gpu.__wrapped__)

    return fit


@pytest.mark.parametrize(
    ("capability", "built", "lacks"),
    [
        ((6, 0), "sm_75 sm_80 compute_80", True),
        ((8, 9), "sm_75 sm_86 sm_90", False),
        ((9, 0), "sm_90a", False),
        ((12, 0), "sm_50 sm_90", True),
        ((12, 0), "sm_90 compute_90", False),
        ((12, 1), "sm_100 sm_120", False),
    ],
)
def test_a_build_serves_the_cards_that_it_has_code_for(capability, built, lacks, card):
    card(capability, built)
    assert ranks.lacks_kernels() == lacks


def test_a_v100_gets_advice_and_the_cpu(card, monkeypatch):
    card((7, 0))
    monkeypatch.setattr(PartialState, "_shared_state", {})
    assert devices.default_device().type == "cpu" and choose_preset({"dataset": "xsum"}, None, "rl")[0] == "quick"
    with pytest.raises(SelfsumError, match=r"without the Tesla V100\. Install a torch that was built for CUDA 12\.6"):
        devices.device_named("cuda")


def test_the_models_of_support_obey_the_device(t5, random_checker, cuda):
    job = Scoring([], t5, support_model=t5, entailment_model=random_checker, device="cpu")
    assert job.supporter.explain_all(DOCUMENTS, DOCUMENTS[::-1]) and not cuda.waits


def test_finetune_takes_nothing_from_a_launcher_and_leaves_nothing_to_the_process(bart, monkeypatch):
    seen, train = [], transformers.Seq2SeqTrainer.train

    def watched(self, **options):
        seen.extend([self.accelerator.mixed_precision, self.accelerator.state.dynamo_plugin.backend])
        return train(self, **options)

    monkeypatch.setattr(transformers.Seq2SeqTrainer, "train", watched)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "eager")
    monkeypatch.setattr(ranks.process_state(), "device", CUDA)
    brief = dict(updates=1, batch_size=1, validation_documents=1, max_document_tokens=8, max_new_tokens=4)
    selfsum.finetune("sample", "summarizer", model=bart, device="cpu", precision="float32", **brief)
    assert seen == ["no", "NO"] and devices.default_device() == CUDA
    assert os.environ["ACCELERATE_MIXED_PRECISION"] == "fp16"


def test_other_ranks_under_fsdp_get_the_rewards_models_whole(t5, gpt2, random_checker, monkeypatch):
    def paid():
        rewards = [selfsum.trl_reward(predictor=own, checker=random_checker) for own in (t5, gpt2)]
        return [own.reward.score(batch) for own in rewards]

    batch = Batch(DOCUMENTS, ["A late bus.", "The bridge is shut."])
    first = paid()
    monkeypatch.setattr(transformers.modeling_utils, "is_fsdp_enabled", lambda: True)
    monkeypatch.setattr(transformers.modeling_utils, "is_local_dist_rank_0", lambda: False)
    assert paid() == first


@pytest.mark.parametrize("library", ["transformers", "ctranslate2"])
def test_the_floor_is_the_tested_version(library):
    tested = next(line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith(f"{library}=="))
    assert tested.replace("==", ">=") in (ROOT / "settings.ini").read_text().split()


@pytest.mark.parametrize(("own", "policy"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_threads_sleep_while_they_wait_unless_the_user_says_otherwise(own, policy):
    code = "import os, sys, selfsum; print(os.environ['OMP_WAIT_POLICY'], 'torch' in sys.modules)"
    others = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=others | own, text=True).split() == [
        policy,
        "False",
    ]


@pytest.mark.parametrize("chapter", sorted(ROOT.glob("nbs/[0-9]*.ipynb")), ids=lambda path: path.stem)
def test_a_chapter_imports_selfsum_first(chapter):
    cells = [cell for cell in json.loads(chapter.read_bytes())["cells"] if cell["cell_type"] == "code"]
    lines = (line for cell in cells for line in cell["source"] if line.startswith(("import ", "from ")))
    assert next(lines).split()[1].startswith("selfsum")


def test_compiling_is_tried_first_and_tf32_is_restored(monkeypatch, capsys):
    def without_triton(_):
        raise RuntimeError("Cannot find a working triton installation")

    monkeypatch.setattr(torch, "compile", without_triton)
    assert not trainer._compiles(torch.device("cpu")) and "triton" in capsys.readouterr().err
    before = torch.backends.cuda.matmul.fp32_precision
    with trainer._contained():
        transformers.utils.import_utils.enable_tf32(True)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.backends.cuda.matmul.fp32_precision == before != "tf32"
