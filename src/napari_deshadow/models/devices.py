"""Device selection, locking and floating-point precision."""

import logging
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from napari_deshadow.core.errors import DeviceError

_locks: dict[tuple[str, int], AbstractContextManager[object]] = {}


@cache
def _run_test_kernel(index: int) -> None:
    """Raise if device `index` is unusable. Errors are not cached, since they can be transient."""
    ones = torch.ones(1, 1, 3, 3, device=f"cuda:{index}")
    torch.conv2d(ones, ones).add(1).item()


def _get_cuda_error(index: int) -> str | None:
    """Return why device `index` fails, or None. torch also counts unsupported devices."""
    try:
        _run_test_kernel(index)
    except Exception as error:  # the exception type depends on the cause
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def describe_cuda_failure() -> str:
    """Return why ``auto`` skips all CUDA devices; empty if one works or none exists."""
    errors = []
    for index in range(torch.cuda.device_count()):
        if (error_text := _get_cuda_error(index)) is None:
            return ""
        errors.append(error_text)
    return f"The GPU is not used, because torch cannot run on it: {errors[0]}" if errors else ""


@cache
def _log_once(message: str) -> None:
    logging.getLogger("napari_deshadow").warning(message)


def select_device(name: str | torch.device = "auto") -> torch.device:
    """Resolve `name`. ``auto`` is the first usable CUDA device, else the CPU, and never MPS."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if name == "auto":
        for device_index in range(counts["cuda"]):
            if _get_cuda_error(device_index) is None:
                return torch.device(f"cuda:{device_index}" if device_index else "cuda")
        if reason := describe_cuda_failure():
            _log_once(reason)
        return torch.device("cpu")
    device_type, _, index = str(name).partition(":")
    if device_type not in ("cpu", *counts) or not (index or "0").isdecimal():
        raise DeviceError(f"Unknown device {name!r}. Choose auto, cpu, cuda, cuda:N or mps.")
    problem = None
    if device_type != "cpu" and int(index or 0) >= counts[device_type]:
        problem = f"finds {counts[device_type] or 'no'} {device_type.upper()} device here"
    elif device_type == "cuda" and (error_text := _get_cuda_error(int(index or 0))):
        problem = f"cannot run on it ({error_text})"
    if problem:
        raise DeviceError(
            f"{str(name).upper()} was asked for, but torch {torch.__version__} {problem}. Choose "
            "auto or cpu, or install a build of torch for your GPU."
        )
    return torch.device(name)


def lock_device(device: torch.device) -> AbstractContextManager[object]:
    """Return a lock that serializes this process's threads on a GPU.

    Concurrent threads can crash MPS, and double the memory use on CUDA. The CPU has no lock, so
    that a background batch does not block interactive previews.
    """
    if device.type == "cpu":
        return nullcontext()
    return _locks.setdefault((device.type, device.index or 0), threading.RLock())


def use_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU has AVX-512 BF16; False if torch is too old to report it."""
    has_query = hasattr(torch.cpu, "get_capabilities")
    return has_query and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_training_dtype(device: torch.device) -> torch.dtype:
    """Return the narrowest floating-point type that `device` supports natively."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if is_native else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32
