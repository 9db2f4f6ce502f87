"""Routes `torch.nn.functional.ctc_loss` to sternway, wherever sternway can stand in for it."""

import functools
import pkgutil
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

import sternway as sw
from sternway.torch import _private
from sternway.torch._ctc import ctc_loss


@functools.cache
def _kernels_load_on(device: str) -> bool:
    """Tries a tiny call: a GPU is listed even if the build has no code that its driver can load.

    This loads the driver, which forbids a later fork, so it waits for the first tensor on `device`.
    """
    try:
        sw.ctc_loss(sw.zeros((1, 1, 2), device=device), [[1]])
    except sw.DeviceError:
        return False
    return True


def _can_stand_in(inputs: tuple[Any, ...]) -> bool:
    log_probs = inputs[0]
    return (
        isinstance(log_probs, Tensor)
        and not _private.has_own_dispatch(inputs)
        and not _private.in_function_transform()
        # A saved TorchScript trace must load without Python.
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        and log_probs.numel() > 0  # PyTorch refuses that, and we would not
    )


def _copy_gradient(loss: Tensor) -> None:
    """Has `backward` move the gradient into PyTorch's memory, where `resize_` can grow it."""
    node: Any = _private.base_of(loss).grad_fn
    node.register_hook(lambda grads, _: tuple(x if x is None else x.clone() for x in grads))


def _router(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def serves_gpu(index: int) -> bool:
        return _kernels_load_on(f"cuda:{index}")

    def route(
        log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, *args: Any, **kwargs: Any
    ) -> Any:
        inputs = (log_probs, targets, input_lengths, target_lengths)
        # A `__torch_function__` sees the patched function, and comes back here if it proceeds.
        if has_torch_function(inputs) and not _private.only_sets_default_device(inputs):
            if torch.compiler.is_dynamo_compiling():  # which would show it the original
                return handle_torch_function(torch.nn.functional.ctc_loss, inputs, *inputs, *args, **kwargs)
            return original(*inputs, *args, **kwargs)
        if not _can_stand_in(inputs) or not (
            log_probs.is_cpu or (log_probs.is_cuda and serves_gpu(log_probs.device.index))
        ):
            return original(*inputs, *args, **kwargs)
        loss = ctc_loss(*inputs, *args, **kwargs)
        # A leaf keeps the gradient as its `grad`. In a model it is used up at once, and needs no copy.
        eager = loss.requires_grad and loss.is_cpu and not torch.compiler.is_compiling()
        if eager and _private.base_of(log_probs).is_leaf:
            _copy_gradient(loss)
        return loss

    return route


class _RoutedCtcLoss(_private.FunctionObject):
    """Stands in for PyTorch's function.

    It is an object so that it can equal that function: a `__torch_function__` table must find its entry
    whether it was filled before or after the patch.
    """

    # TorchScript compiles only functions. It takes this for one, and asks `__prepare_scriptable__`.
    __class__ = types.FunctionType  # type: ignore[assignment]
    __wrapped__: Callable[..., Tensor]

    def __init__(self, original: Callable[..., Tensor]) -> None:
        super().__init__(_router(original))
        functools.update_wrapper(self, original)
        self.patch_count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)  # `__code__`, `__defaults__` and the like

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __prepare_scriptable__(self) -> Callable[..., Tensor]:
        return self.__wrapped__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return pkgutil.resolve_name, ("torch.nn.functional:ctc_loss",)


class Patch:
    """What `patch` returns. PyTorch's function is back once every patch has left its `with` block."""

    def __init__(self) -> None:
        self._routed: Any = None
        self.__enter__()

    def __enter__(self) -> None:
        if self._routed is None:
            current: Any = torch.nn.functional.ctc_loss
            self._routed = current if type(current) is _RoutedCtcLoss else _RoutedCtcLoss(current)
            self._routed.patch_count += 1
            torch.nn.functional.ctc_loss = self._routed

    def __exit__(self, *exception: object) -> None:
        routed, self._routed = self._routed, None
        if routed is not None:
            routed.patch_count -= 1
            if routed.patch_count == 0:
                torch.nn.functional.ctc_loss = routed.__wrapped__


def patch() -> Patch:
    """Routes `torch.nn.functional.ctc_loss`, and so `torch.nn.CTCLoss`, here from now on.

    As a context manager it undoes that at the end of the block. What only PyTorch can do still goes to
    PyTorch: other devices, `torch.func` transforms and TorchScript, for example.
    """
    return Patch()
