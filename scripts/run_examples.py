"""Runs the examples of the notebooks in nbs/lib, or in the folder given. tests/test_chapters.py runs the chapters'."""

import gc
import sys

from nbdev.test import nbdev_test

if __name__ == "__main__":
    gc.set_threshold(50_000)
    try:
        nbdev_test.__wrapped__(sys.argv[1] if sys.argv[1:] else "nbs/lib", n_workers=0)
    finally:
        gc.freeze()  # or each notebook's shell walks through all of PyTorch's objects as Python exits
