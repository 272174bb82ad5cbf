"""A CUDA device that computes on the CPU, but enforces CUDA's tensor placement rules.

A tensor that is moved to it reports ``cuda:0``, cannot be an operand with a CPU tensor, and
cannot become a NumPy array. CUDA's autocast becomes the CPU's, in the same dtype.
"""

from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from napari_deshadow.models import devices, store

CUDA = torch.device("cuda:0")
_CROSS_DEVICE_OPERATIONS = {
    "copy_",
    "__getitem__",
    "__setitem__",
    "__set__",
    "_has_compatible_shallow_copy_type",
}


def is_on_cuda(tensor):
    return getattr(tensor.untyped_storage(), "is_on_cuda", False)


def _mark_on_cuda(result):
    for leaf in tree_leaves(result):
        if isinstance(leaf, torch.Tensor):
            leaf.untyped_storage().is_on_cuda = True
    return result


def _get_device_type(value):
    is_device = isinstance(value, torch.device) or (
        isinstance(value, str) and value.partition(":")[0] in ("cpu", "cuda")
    )
    return torch.device(value).type if is_device else None


class SimulatedCudaMode(TorchFunctionMode):
    def __init__(self, kernel_error=None):
        super().__init__()
        self.kernel_error, self.convolutions = kernel_error, []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        if name == "pin_memory":
            return args[0].clone()
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        has_cuda_operand = any(map(is_on_cuda, tensors))
        attribute = getattr(getattr(func, "__self__", None), "__name__", "")
        if has_cuda_operand and name == "__get__" and attribute in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[attribute]
        if has_cuda_operand and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        target_device = next(filter(None, map(_get_device_type, (*args, *kwargs.values()))), None)
        target_device = name if name in ("cpu", "cuda") else target_device
        if name == "to" and not target_device and len(tensors) == 2:
            target_device = "cuda" if is_on_cuda(tensors[1]) else "cpu"
        if target_device:
            args = [("cpu" if _get_device_type(x) else x) for x in args]
            kwargs = {key: ("cpu" if _get_device_type(x) else x) for key, x in kwargs.items()}
            result = args[0] if name == "cuda" else func(*args, **kwargs)
            if isinstance(result, torch.Tensor) and is_on_cuda(result) != (target_device == "cuda"):
                result = result.clone()
            return _mark_on_cuda(result) if target_device == "cuda" else result
        if (
            has_cuda_operand
            and name not in _CROSS_DEVICE_OPERATIONS
            and any(t.ndim and not is_on_cuda(t) for t in tensors)
        ):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")
        if has_cuda_operand and self.kernel_error and name == "conv2d":
            raise RuntimeError(self.kernel_error)
        result = func(*args, **kwargs)
        if has_cuda_operand and name == "conv2d":
            self.convolutions.append(result.dtype)
        return _mark_on_cuda(result) if has_cuda_operand and (name != "copy_") else result


class Generator(torch.Generator):
    """A CPU generator that reports the `device` it was constructed with."""

    device = None

    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu")

    def __init__(self, device="cpu"):
        self.device = torch.device(device)


@contextmanager
def simulate_cuda(kernel_error=None):
    """Yield the active mode. With `kernel_error`, convolutions on the device raise that message."""
    autocast = torch.autocast

    def clear_caches():
        for function in (devices._run_test_kernel, devices._log_once, store._load_for_inference):
            function.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (2**33, 2**33))
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
        patch.setattr(
            torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs)
        )
        patch.setattr(torch, "Generator", Generator)
        clear_caches()
        try:
            with SimulatedCudaMode(kernel_error) as mode:
                yield mode
        finally:
            clear_caches()
