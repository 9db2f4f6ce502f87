"""Runs sternway's kernels on PyTorch's tensors, threads, streams and device memory."""

import functools
from contextlib import AbstractContextManager

import torch
from torch import Tensor

import sternway as sw
from sternway import _core
from sternway.torch._private import current_stream, from_capsule

# Looks PyTorch's pool up now, so that a fork before the first call is noticed too.
_core._use_torch_threads()


class BadValueError(sw.ValueError, RuntimeError):
    """Also a RuntimeError, which is what callers of PyTorch and torchaudio catch."""


class BadTypeError(sw.TypeError, RuntimeError):
    """Also a RuntimeError."""


class OutOfMemoryError(sw.MemoryError, RuntimeError):
    """Also a RuntimeError."""


_RUNTIME_ERRORS = {sw.ValueError: BadValueError, sw.TypeError: BadTypeError, sw.MemoryError: OutOfMemoryError}


def as_runtime_error(error: sw.Error) -> sw.Error:
    return _RUNTIME_ERRORS[type(error)](*error.args) if type(error) in _RUNTIME_ERRORS else error


def check_input(op: str, name: str, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise BadTypeError(f"{op}: {name} is a {type(value).__name__}, but must be a torch.Tensor")
    if not (value.is_cpu or value.is_cuda):
        raise sw.DeviceError(f"{op}: {name} is on {value.device}, but sternway serves only cpu and cuda")


@functools.lru_cache(maxsize=1024)
def _cuda_scope(index: int, stream: int) -> AbstractContextManager[None]:
    name = f"cuda:{index}"
    return _core._hosted(
        name, stream, functools.partial(torch.empty, dtype=torch.uint8, device=torch.device(name))
    )


def hosted(x: Tensor) -> AbstractContextManager[None]:
    """The scope for a kernel on `x`: PyTorch's threads, or its current stream and its allocator."""
    if x.is_cpu:
        return _core._use_torch_threads()
    index = x.get_device()
    return _cuda_scope(index, current_stream(index))


def adopt(result: sw.Tensor) -> Tensor:
    """Hands a CPU result to PyTorch without a copy.

    PyTorch keeps no freed host memory, and on a large result fresh pages cost more than the
    arithmetic, so CPU results come from sternway's caching allocator.
    """
    return from_capsule(result.__dlpack__())
