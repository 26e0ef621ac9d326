"""Python processes that start at once, because they are forked from one that has imported the heavy libraries.

It has not imported selfsum, and the Hub is out of its reach. A test that is about what a new interpreter imports or how
a launcher starts it uses `subprocess` instead.
"""

import gc
import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from unittest.mock import patch

LIBRARIES = """
    accelerate datasets ipykernel.kernelapp matplotlib.figure nltk.stem pandas peft scipy.stats
    sklearn.feature_extraction.text torch.utils.tensorboard transformers.models.auto.tokenization_auto
    transformers.models.bart.modeling_bart transformers.models.bert.modeling_bert
    transformers.models.gpt2.modeling_gpt2 transformers.models.t5.modeling_t5
""".split()


@cache
def _server():
    "The context that forks, and its folder of caches. The libraries read their variables only once."
    folder, context = TemporaryDirectory(), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    caches = {"HF_HUB_CACHE": f"{folder.name}/hub", "HF_DATASETS_CACHE": f"{folder.name}/datasets"}
    with patch.dict(os.environ, caches, HF_HUB_OFFLINE="1"):
        multiprocessing.forkserver.ensure_running()
    return context, folder


def _be_python(arguments, cwd, env, outputs, started):
    gc.freeze()  # a collection would copy every page that is shared with the server
    os.setsid()  # Jupyter signals a kernel's whole group
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    started.send(True)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [os.getcwd(), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    first, *sys.argv = arguments
    if first == "-m":
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        exec(sys.argv[0], {"__name__": "__main__"})
    else:
        sys.argv.insert(0, first)
        runpy.run_path(first, run_name="__main__")


class Python:
    "`python ARGUMENTS`, with as much of `Popen` as the tests and Jupyter use. Its output is appended to two files."

    stdin = stdout = stderr = None

    def __init__(self, arguments, outputs, cwd=None, env=None):
        context, _ = _server()
        waiting, started = context.Pipe(duplex=False)
        given = list(map(str, arguments)), cwd or Path.cwd(), dict(env or os.environ), outputs, started
        self.process = context.Process(target=_be_python, args=given, daemon=True)
        # A new process first runs the file of `__main__`, which a test of a Streamlit app leaves as that app.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self.process.start()
        finally:
            sys.modules["__main__"] = main
        started.close()
        waiting.recv()
        self.pid, self.kill = self.process.pid, self.process.kill

    def poll(self):
        return self.process.exitcode

    def wait(self, timeout=None):
        self.process.join(timeout)
        return self.poll()


def run(*arguments, cwd=None, variables=({},)):
    "Run `python ARGUMENTS` once with each of the `variables`. Gives the first failure's code and all the output."
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "err")
        started = [Python(arguments, outputs, cwd, os.environ | added) for added in variables]
        try:
            code = next(filter(lambda code: code != 0, (process.wait(600) for process in started)), 0)
        finally:
            for process in started:
                process.kill()
        return subprocess.CompletedProcess(arguments, code, *(path.read_text("utf-8") for path in outputs))
