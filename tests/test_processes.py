"""Two CPU processes on loopback against one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import warm

import selfsum
from selfsum.models.devices import default_device
from selfsum.models.kinds import load_summarizer
from selfsum.reward.letter import letter_t_reward
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy
from selfsum.runs.folder import Run
from selfsum.runs.ranks import rank, share

ALGORITHMS = ["reinforce", "self-critical", "leave-one-out", "value-baseline", "ppo"]
DOCUMENTS = ["Bus late.", "The council closed the bridge.", "Two trains left town today, one of them on time."]
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def accelerate_launch(*arguments):
    "The real launcher, whose three interpreters take long to start."
    options = ["--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port"]
    command = [sys.executable, "-m", "accelerate.commands.launch", *options, free_port(), *arguments]
    done = subprocess.run(list(map(str, command)), env=os.environ | ON_CPU, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def launch(*arguments):
    "Two warm processes with the variables that the launcher sets."
    shared = ON_CPU | dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    done = warm.run(*arguments, variables=[shared | {"RANK": number, "LOCAL_RANK": number} for number in "01"])
    assert done.returncode == 0, done.stderr
    return done


def updates(model):
    "For each algorithm, the gradients and logs of two updates on fixed rollouts, of which a process takes its share."
    results = {}
    for algorithm in ALGORITHMS:
        settings = RLSettings(algorithm=algorithm, samples=2, eos_ban=2, normalize_returns=True, learning_rate=0)
        policy, seen = Policy(load_summarizer(model, max_new_tokens=12), settings), []
        torch.manual_seed(0)
        for weight in policy.model.parameters():  # away from the reference, so that the KL has a gradient
            weight.data += 0.05 * torch.randn_like(weight)
        policy.model.final_logits_bias[0, policy.end] = 4  # episodes of different lengths
        trainer = Trainer(policy, letter_t_reward, settings)
        weights = list(policy.trainable().values())
        trainer.optimizer.optimizer.register_step_pre_hook(
            lambda *_, weights=weights, seen=seen: seen.append(torch.cat([weight.grad.flatten() for weight in weights]))
        )
        logs = [trainer.learn(share([policy.sample([document]) for document in DOCUMENTS])) for _ in range(2)]
        results[algorithm] = torch.stack(seen), torch.tensor([list(logged.values()) for logged in logs])
    return results


def test_two_processes_give_the_gradient_of_one(bart, tmp_path):
    launch(__file__, bart, tmp_path)
    for algorithm, (gradients, logged) in updates(bart).items():
        assert gradients.norm(dim=1).min() > 0.01
        for process in range(2):
            theirs = torch.load(tmp_path / f"{process}.pt")[algorithm]
            torch.testing.assert_close(theirs[0], gradients, atol=1e-5, rtol=0)
            torch.testing.assert_close(theirs[1], logged, atol=1e-4, rtol=1e-4)


def test_a_launched_run_has_one_writer_and_resumes(tiny, tmp_path):
    settings = tiny | {"validation_documents": 1}  # so one process has none
    flags = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    command = ["-m", "selfsum", "train", "--dataset", "sample", "--out", tmp_path / "run", *flags]
    launch(*command)
    done = accelerate_launch(*command, "--set", "updates=3")
    assert done.stderr.count("Resuming after update 2") == 1 and json.loads(done.stdout)["validation"]["update"] == 3
    run = Run(tmp_path / "run")
    assert [row["update"] for row in run.lines("metrics")] == [0, 1, 2, 2, 3, 3] and (
        run.folder / "report.html"
    ).exists()


def test_launched_finetuning_ends_where_one_process_does(chat_model, tmp_path):
    settings = dict(model=chat_model, updates=2, batch_size=4, warmup_updates=0, learning_rate=0.01)
    settings |= dict(validation_documents=1, max_document_tokens=20, max_new_tokens=60, summaries_from=chat_model)
    flags = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    launch("-m", "selfsum", "finetune", "--dataset", "sample", "--role", "summarizer", "--out", tmp_path / "2", *flags)
    runs = selfsum.finetune("sample", "summarizer", out=tmp_path / "1", **settings), Run(tmp_path / "2")
    one, two = ([row["loss"] for row in run.lines("metrics")] for run in runs)
    assert two == pytest.approx(one, abs=1e-4) and one[0] != one[-1]
    torch.testing.assert_close(*(load_summarizer(run.folder).model.state_dict() for run in runs), atol=1e-3, rtol=0)


if __name__ == "__main__":
    default_device()  # joins the processes
    torch.save(updates(sys.argv[1]), Path(sys.argv[2], f"{rank()}.pt"))
