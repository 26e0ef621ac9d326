"""Tiny models with real architectures and tokenizers, built once for all tests. Nothing here is downloaded."""

import gc
import os
import sys
from pathlib import Path

import pytest
import warm

ROOT = Path(__file__).parents[1]
# Each worker takes a whole file at a time. With the long ones first, the workers end together.
LONGEST = "chapters reproduction explore_app rate_app processes documented train resuming release_runs learning".split()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


def pytest_configure():
    gc.set_threshold(50_000)  # by default a tenth of some tests' time goes into walking through the libraries' objects


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _separate_corpus_cache(tmp_path_factory):
    "No test leaves a corpus in the user's cache."
    os.environ["HF_DATASETS_CACHE"] = folder = str(tmp_path_factory.mktemp("datasets"))
    if "datasets" in sys.modules:  # it has read the variable already
        sys.modules["datasets"].config.HF_DATASETS_CACHE = Path(folder)


@pytest.fixture(autouse=True)
def _separate_folders(tmp_path, monkeypatch):
    "No test reads the user's data, writes among the user's runs or reaches the user's model server."
    monkeypatch.setenv("SELFSUM_RUNS_DIR", str(tmp_path / "runs"))
    for name in ("SELFSUM_DATA_DIR", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model_server(monkeypatch):
    "A `MockServer` on loopback, which every `openai:NAME` of the test reaches."
    from mock_server import KEY, MockServer

    with MockServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{server.host}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture(scope="session")
def rows():
    "The sample's training rows, with `id`, `document` and `summary`."
    from selfsum.data.files import read_rows

    return read_rows(ROOT / "selfsum" / "data" / "sample" / "train.jsonl")


@pytest.fixture(scope="session")
def make_model(rows, tmp_path_factory):
    "Saves a random `bart`, `t5` or `gpt2` with any `config` values changed, and returns its folder."

    def make(family, seed=0, **config):
        from tiny_models import save_writer

        save_writer(
            folder := tmp_path_factory.mktemp(family), family, [row["document"] for row in rows], seed, **config
        )
        return str(folder)

    return make


@pytest.fixture(scope="session")
def bart(make_model):
    return make_model("bart")


@pytest.fixture(scope="session")
def t5(make_model):
    return make_model("t5")


@pytest.fixture(scope="session")
def gpt2(make_model):
    return make_model("gpt2")


@pytest.fixture(scope="session")
def chat_model(gpt2, tmp_path_factory):
    "A Llama with a chat template, stored in bfloat16 as real ones are."
    import families

    return families.save("llama", tmp_path_factory.mktemp("chat"), {"gpt2": gpt2}, dtype="bfloat16")


@pytest.fixture(scope="session")
def classifier(bart, tmp_path_factory):
    "Saves a random classifier with the labels given, and returns its folder."

    def make(*labels, spread=0.3):
        import torch
        import transformers

        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp("classifier")
        sizes = dict(vocab_size=500, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
        config = transformers.BertConfig(**sizes, initializer_range=spread, id2label=dict(enumerate(labels)))
        transformers.BertForSequenceClassification(config).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(bart).save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def random_checker(classifier):
    "An inference model whose opinions are arbitrary."
    return classifier("neutral", "entailment", spread=0.5)


@pytest.fixture
def cuda(monkeypatch):
    "Puts the test's models on a simulated CUDA device."
    import torch
    from simulated_cuda import CUDA, SimulatedCuda

    from selfsum.models import devices

    if torch.accelerator.is_available():
        pytest.skip("The other tests run on the real device.")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    monkeypatch.setattr(torch.cuda.device, "__enter__", lambda *_: None)
    monkeypatch.setattr(torch.cuda.device, "__exit__", lambda *_: None)
    token = devices._chosen.set(CUDA)
    with SimulatedCuda() as mode:
        yield mode
    devices._chosen.reset(token)


@pytest.fixture(scope="session")
def tiny(bart, t5, gpt2):
    "Settings that make `selfsum.train` take a second or two. Policy, predictor and judge have different tokenizers."
    return dict(model=bart, predictor=t5, judge=gpt2, updates=2, max_new_tokens=12, max_document_tokens=32) | dict(
        validation_documents=3, test_documents=4, preset="plain", truth_judge=None
    )


@pytest.fixture(autouse=True)
def _blank_pictures(request, monkeypatch):
    "Rendering a report's curves takes as long as a `tiny` run. Those of `trained` and of the chapters are rendered."
    if "tiny" in request.fixturenames:
        monkeypatch.setattr("selfsum.display.Picture.of", classmethod(lambda picture, _: picture(b"")))


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    "A finished run on the sample. Read it only."
    import selfsum

    return selfsum.train("sample", out=tmp_path_factory.mktemp("trained"), **tiny | {"updates": 4, "validate_every": 2})


@pytest.fixture
def papermill(tmp_path):
    "Runs a chapter as a user would, in `tmp_path`. Returns the finished process; the notebook is in out.ipynb."
    import json
    import subprocess

    def run(chapter, *arguments, **parameters):
        command = [sys.executable, "-m", "papermill", ROOT / "nbs" / chapter, "out.ipynb", *arguments]
        # ipykernel handles stderr differently when it sees that it runs under pytest.
        environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        command += ["-y", json.dumps(parameters)] if parameters else []
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def warm_kernels(tmp_path, monkeypatch):
    "Kernels start as `warm.Python`. Gives the file that holds what they write to the terminal."
    log = tmp_path / "kernel.log"

    def launch(command, env, cwd=None, **_):
        env = {name: value for name, value in env.items() if name != "PYTEST_CURRENT_TEST"}
        return warm.Python(command[command.index("-m") :], (log, log), cwd, env)

    monkeypatch.setattr("jupyter_client.provisioning.local_provisioner.launch_kernel", launch)
    return log


@pytest.fixture
def execute(warm_kernels, tmp_path):
    "Runs a chapter, which must succeed, in `tmp_path` and in a new kernel. The notebook is in out.ipynb."
    from papermill import execute_notebook

    def run(chapter, **parameters):
        execute_notebook(ROOT / "nbs" / chapter, tmp_path / "out.ipynb", parameters, progress_bar=False, cwd=tmp_path)

    return run
