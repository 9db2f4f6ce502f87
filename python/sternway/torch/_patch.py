"""Routes `torch.nn.functional.ctc_loss` to sternway."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import sternway as sw
from sternway.torch._ctc import ctc_loss


@functools.cache
def _has_cuda() -> bool:
    return any(str(device).startswith("cuda") for device in sw.devices())


def _routed(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # Asked only once a CUDA tensor arrives, since it loads the driver, which forbids a later fork.
    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def serves_cuda() -> bool:
        return _has_cuda()

    def routed_ctc_loss(log_probs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        served = isinstance(log_probs, Tensor) and (log_probs.is_cpu or (log_probs.is_cuda and serves_cuda()))
        if served and not torch._C._are_functorch_transforms_active():
            return ctc_loss(log_probs, *args, **kwargs)
        return original(log_probs, *args, **kwargs)

    routed_ctc_loss.__doc__ = original.__doc__
    return routed_ctc_loss


class Patch:
    """What `patch` returns. Leaving its `with` block restores the function that it replaced."""

    def __init__(self) -> None:
        self._original = torch.nn.functional.ctc_loss
        torch.nn.functional.ctc_loss = _routed(self._original)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        torch.nn.functional.ctc_loss = self._original


def patch() -> Patch:
    """Routes `torch.nn.functional.ctc_loss`, and so `torch.nn.CTCLoss`, here from now on.

    As a context manager it undoes that at the end of the block. Tensors on a device that sternway
    does not serve, and calls under `torch.func` transforms, still go to PyTorch.
    """
    return Patch()
