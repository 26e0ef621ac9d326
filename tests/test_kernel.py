"""How a chapter's kernel ends: after papermill's closing SIGINT, which may come early, and when papermill is killed."""

import json
import signal

import nbformat
import pytest

import selfsum

# Puts the signal where a busy machine sometimes does: straight after the reply.
UNLUCKY = """
import signal
session = get_ipython().kernel.session
send = session.send

def send_and_be_interrupted(stream, kind, *arguments, **options):
    sent = send(stream, kind, *arguments, **options)
    if kind == "kernel_info_reply":
        signal.raise_signal(signal.SIGINT)
    return sent

session.send = send_and_be_interrupted
"""
AS_A_CHAPTER = (
    "from selfsum.experiments.parameters import check_parameters\ncheck_parameters(globals(), set(globals()))"
)
# The handler of the last request must not stay in force for later cells.
INTERRUPTIBLE = "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler"


def notebook(folder, *sources):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "in.ipynb")
    return folder / "in.ipynb"


@pytest.mark.parametrize("protected", [True, False])
def test_a_chapter_ends_without_the_error_that_a_bare_notebook_gets(papermill, tmp_path, protected):
    done = papermill(notebook(tmp_path, AS_A_CHAPTER * protected, UNLUCKY, INTERRUPTIBLE))
    assert done.returncode == 0 and ("KeyboardInterrupt" in done.stderr) != protected, done.stderr


# The second update kills papermill, and lasts until the kernel has noticed.
KILLING = """
import os, signal
from selfsum.rl.loop import Trainer
from selfsum.runs import stopping
step = Trainer.step

def step_and_kill(trainer, *given):
    if trainer.update == 1:
        os.kill(os.getppid(), signal.SIGTERM)
        stopping._listening[0].wait(60)
    return step(trainer, *given)

Trainer.step = step_and_kill
"""


def test_a_sigterm_to_papermill_leaves_a_run_that_resumes(papermill, tiny, tmp_path, capsys):
    settings = tiny | {"dataset": "sample", "updates": 3, "checkpoint_every": 50, "out": tmp_path / "run"}
    training = f"import selfsum\nselfsum.train(**{json.loads(json.dumps(settings, default=str))})"
    done = papermill(notebook(tmp_path, AS_A_CHAPTER, KILLING, training))  # returns once the kernel has gone too
    assert done.returncode == -signal.SIGTERM
    selfsum.train(**settings)
    assert "Resuming after update 2 of 3." in capsys.readouterr().err
