"""Runs sternway's kernels on PyTorch's tensors, threads, streams and device memory."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import sternway as sw
from sternway import _core

# Looks PyTorch's pool up now, so that a fork before the first call is noticed too.
_core._use_torch_threads()


def check_input(op: str, name: str, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise sw.TypeError(f"{op}: {name} is a {type(value).__name__}, but must be a torch.Tensor")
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
    return _cuda_scope(index, torch._C._cuda_getCurrentRawStream(index))


def adopt(result: sw.Tensor) -> Tensor:
    """Hands a CPU result to PyTorch without a copy.

    PyTorch keeps no freed host memory, and on a large result fresh pages cost more than the
    arithmetic, so CPU results come from sternway's caching allocator.
    """
    return from_dlpack(result.__dlpack__())


def run(
    function: Callable[..., sw.Tensor],
    tensors: Sequence[Tensor],
    shape: Sequence[int],
    /,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """Calls an operator whose contiguous result has `shape` and is otherwise like `tensors[-1]`."""
    model = tensors[-1]
    with hosted(model):
        if model.is_cpu:
            return adopt(function(*tensors, *args, **kwargs))
        out = model.new_empty(shape)
        function(*tensors, *args, out=out, **kwargs)
        return out
