"""A CUDA device that is only a mark on CPU memory. It raises where a real one would, and counts the waits for it.

It finds tensors that are on the wrong device. It says nothing of CUDA's kernels, memory or speed.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda:0")
WAITS = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "pack_padded_sequence", "_pack_padded_sequence", "lstm"}


def is_marked(tensor):
    return isinstance(tensor, Tensor) and getattr(tensor.untyped_storage(), "simulated", False)


def mark(values):
    for value in tree_leaves(values):
        if isinstance(value, Tensor):
            value.untyped_storage().simulated = True
    return values


def names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class SimulatedCuda(TorchFunctionMode):
    waits = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        if name in ("__get__", "__set__"):
            return self.attribute(function, arguments)
        if function is torch.device or name in ("_parse_to", "untyped_storage"):
            return function(*arguments, **options)
        if name in ("to", "cpu"):
            return self.moved(function, arguments, options)
        tensors = [own for own in tree_leaves((arguments, options)) if isinstance(own, Tensor)]
        marked = any(map(is_marked, tensors))
        if marked:
            self.check(name, arguments, tensors)
        if (device := options.get("device")) is not None:
            marked, options = names_cuda(device), options | {"device": "cpu" if names_cuda(device) else device}
        result = function(*arguments, **options)
        if name == "_pack_padded_sequence":  # its batch sizes stay on the CPU
            return mark(result[0]) if marked else result[0], result[1]
        return mark(result) if marked and name != "copy_" else result

    def attribute(self, function, arguments):
        name, result = getattr(function.__self__, "__name__", ""), function(*arguments)
        if function.__name__ == "__set__" or not is_marked(arguments[0]):
            return result
        return {"device": CUDA, "is_cuda": True, "is_cpu": False}.get(name, mark(result) if name == "grad" else result)

    def moved(self, function, arguments, options):
        tensor, asked = arguments[0], [*arguments[1:], *options.values()]
        places = [own for own in asked if isinstance(own, str | torch.device | Tensor)]
        there = any(names_cuda(own) or is_marked(own) for own in places) if places else is_marked(tensor)
        there = there and function.__name__ != "cpu"
        arguments, options = tree_map(lambda own: "cpu" if names_cuda(own) else own, (arguments, options))
        result = function(*arguments, **options)
        if there != is_marked(tensor):
            self.waits, result = self.waits + (not there), result.clone()
        return mark(result) if there else result

    def check(self, name, arguments, tensors):
        self.waits += name in WAITS
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__") and is_marked(arguments[0]):
            return  # indices may come from the CPU
        if name not in MAY_MIX and any(own.dim() and not is_marked(own) for own in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found cuda:0 and cpu")
