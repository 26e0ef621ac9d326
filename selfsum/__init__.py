"""Improve a summarizer from documents alone."""

__version__ = "0.1.0"

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checking.apply import check
    from .errors import SelfsumError
    from .metrics.evaluation import evaluate
    from .inference.comparing import compare
    from .inference.exporting import export
    from .training.trl import trl_reward
    from .inference.summarize import summarize
    from .training.finetune import finetune
    from .training.train import train
    from .reward.predictor import PredictorReward

__all__ = [
    "PredictorReward",
    "SelfsumError",
    "check",
    "compare",
    "evaluate",
    "export",
    "finetune",
    "summarize",
    "train",
    "trl_reward",
]

# OpenMP reads this when PyTorch loads. Threads that spin while they wait are many times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# oneDNN and PyTorch's wrapper of it keep 1,024 kernels each. Text has endless shapes, and each kernel pins some heap.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

# Written by hand, unlike the other modules. Each name is imported on first use, because PyTorch takes seconds to load.
_HOMES = {
    "PredictorReward": "reward.predictor",
    "SelfsumError": "errors",
    "check": "checking.apply",
    "compare": "inference.comparing",
    "evaluate": "metrics.evaluation",
    "export": "inference.exporting",
    "finetune": "training.finetune",
    "summarize": "inference.summarize",
    "train": "training.train",
    "trl_reward": "training.trl",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'selfsum' has no attribute {name!r}")
    return getattr(import_module(f"selfsum.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
