"""papermill's closing SIGINT may reach the kernel before it has finished with papermill's last request."""

import nbformat
import pytest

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


@pytest.mark.parametrize("protected", [True, False])
def test_a_chapter_ends_without_the_error_that_a_bare_notebook_gets(papermill, tmp_path, protected):
    cells = [nbformat.v4.new_code_cell(source) for source in (AS_A_CHAPTER * protected, UNLUCKY, INTERRUPTIBLE)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "in.ipynb")
    done = papermill(tmp_path / "in.ipynb")
    assert done.returncode == 0 and ("KeyboardInterrupt" in done.stderr) != protected, done.stderr
