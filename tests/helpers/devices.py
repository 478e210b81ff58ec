"""Stand-ins for a machine with a second device."""

from importlib.resources import files

import torch
import yaml
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

HOST, DEVICE = torch.device("cpu", 1), torch.device("cpu")
NO_INT64 = "scatter_reduce.two", "index_add"
"""Their MPS kernels refuse int64 in many releases of torch or macOS."""


def tensors_in(*arguments):
    return [leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]


class TwoMemories(TorchFunctionMode):
    """What is moved to `HOST` is copied to a memory of its own, which no operator can read until it is moved back."""

    def __init__(self):
        super().__init__()
        self.held = {}

    def is_on_host(self, tensor):
        return not tensor.is_mkldnn and tensor.data_ptr() in self.held

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        target = next((own for own in (*arguments, *options.values()) if isinstance(own, torch.device)), None)
        if function is torch.Tensor.to and target is not None:
            moved = function(*arguments, **options).clone()
            if target == HOST:
                self.held[moved.data_ptr()] = moved.detach()
            return moved
        result = function(*arguments, **options)
        computes = torch.is_tensor(result) and function.__name__ != "__get__"
        if computes and any(map(self.is_on_host, tensors_in(arguments, options))):
            raise RuntimeError(f"{function.__name__} found tensors on two devices")
        return result


class Operators(TorchDispatchMode):
    """Notes each operator that runs, with the type of its first tensor."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        self.seen |= {(operator.name().removeprefix("aten::"), own.dtype) for own in tensors_in(arguments, result)[:1]}
        return result


def operators_of_mps():
    """The operators that run on MPS by torch's own table: with a kernel for it, or composed of others."""
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    table = {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def runs(entry):
        keys = " ".join(entry.get("dispatch", ())).replace(",", " ").split()
        if any(key == "MPS" or key.startswith("Composite") for key in keys):
            return True
        return runs(table[entry["structured_delegate"]]) if "structured_delegate" in entry else not keys

    def is_composed_of_its_out_form(name):
        """Such a factory allocates, and then needs the kernel of its `out` form."""
        factory = "Device? device" in table[name]["func"] and f"{name}.out" in table
        return factory and not runs(table[f"{name}.out"])

    return {name for name, entry in table.items() if runs(entry) and not is_composed_of_its_out_form(name)}


class PoolingOfMps(TorchFunctionMode):
    """Refuses, as MPS does, to pool between sizes that do not divide, unless `.cpu()` has fetched the tensor."""

    def __init__(self):
        super().__init__()
        self.fetched = []
        self.uneven = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        result = function(*arguments, **options)
        if function is torch.Tensor.cpu:
            result = result.clone()
            self.fetched.append(result)
        if function.__name__.startswith("adaptive_avg_pool") or options.get("mode") == "area":
            sides = zip(arguments[0].shape[-2:], result.shape[-2:], strict=True)
            if any(max(pair) % min(pair) for pair in sides):
                self.uneven += 1
                if not any(arguments[0] is tensor for tensor in self.fetched):
                    raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
        return result


class Waits(TorchFunctionMode):
    """Notes where the host would wait for the device "meta", on which any other read of a value raises by itself.

    Each `.cpu()` is answered with the next of `answers`.
    """

    def __init__(self, answers):
        super().__init__()
        self.answers, self.seen = iter(answers), []

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.Tensor.cpu and arguments[0].is_meta:
            self.seen.append("cpu")
            return next(self.answers)
        result = function(*arguments, **options)
        if torch.is_tensor(result) and result.is_meta:
            blocks = function is torch.Tensor.to and not arguments[0].is_meta and not options.get("non_blocking")
            if blocks or function in (torch.tensor, torch.Tensor.new_tensor):
                self.seen.append(function.__name__)
        return result
