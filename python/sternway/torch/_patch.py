"""Routes other libraries' losses to sternway, wherever sternway can stand in for them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

import sternway as sw
from sternway.torch import _private
from sternway.torch._ctc import ctc_loss
from sternway.torch._replace import Patch, Router, Target
from sternway.torch._transducer import rnnt_loss, tdt_loss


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


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _serves_gpu(index: int) -> bool:
    return _kernels_load_on(f"cuda:{index}")


def _can_stand_in(inputs: tuple[Any, ...]) -> bool:
    scores = inputs[0]
    return (
        isinstance(scores, Tensor)
        and not _private.has_own_dispatch(inputs)
        # A saved TorchScript trace must load without Python.
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        and scores.numel() > 0  # PyTorch refuses that, and we would not
        and (scores.is_cpu or (scores.is_cuda and _serves_gpu(scores.device.index)))
    )


def _copy_gradient(loss: Tensor) -> None:
    """Has `backward` move the gradient into PyTorch's memory, where `resize_` can grow it."""
    node: Any = _private.base_of(loss).grad_fn
    node.register_hook(lambda grads, _: tuple(x if x is None else x.clone() for x in grads))


def _ctc_router(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def route(
        log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, *args: Any, **kwargs: Any
    ) -> Any:
        inputs = (log_probs, targets, input_lengths, target_lengths)
        # A `__torch_function__` sees the patched function, and comes back here if it proceeds.
        if has_torch_function(inputs) and not _private.only_sets_default_device(inputs):
            if torch.compiler.is_dynamo_compiling():  # which would show it the original
                return handle_torch_function(torch.nn.functional.ctc_loss, inputs, *inputs, *args, **kwargs)
            return original(*inputs, *args, **kwargs)
        if not _can_stand_in(inputs):
            return original(*inputs, *args, **kwargs)
        loss = ctc_loss(*inputs, *args, **kwargs)
        # A leaf keeps the gradient as its `grad`. In a model it is used up at once, and needs no copy.
        eager = loss.requires_grad and loss.is_cpu and not torch.compiler.is_compiling()
        if eager and _private.base_of(log_probs).is_leaf:
            _copy_gradient(loss)
        return loss

    return route


def _transducer_router(ours: Callable[..., Tensor]) -> Router:
    """`ours` takes the arguments of the original, which start with a tensor of logits."""

    def router(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def route(*args: Any, **kwargs: Any) -> Any:
            inputs = (*args, *kwargs.values())
            logits = args[0] if args else kwargs.get("logits", kwargs.get("token_logits"))
            overridden = has_torch_function(inputs) and not _private.only_sets_default_device(
                [x for x in inputs if isinstance(x, Tensor)]
            )
            # transformers' loss is plain PyTorch, so it has the second derivatives that ours lacks.
            twice = not torch.compiler.is_compiling() and _private.count_differentiating_transforms() > 1
            return (ours if not (overridden or twice) and _can_stand_in((logits, *inputs)) else original)(
                *args, **kwargs
            )

        return route

    return router


def _as_torchaudio(logits: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return rnnt_loss(logits, *args, **kwargs).to(logits.dtype)


def _as_transformers(*args: Any, **kwargs: Any) -> Tensor:
    return tdt_loss(*args, **kwargs).float()


_TARGETS = (
    Target("ctc_loss", ("torch.nn.functional",), _ctc_router),
    Target(
        "rnnt_loss",
        ("torchaudio.functional.functional", "torchaudio.functional", "torchaudio.transforms._transforms"),
        _transducer_router(_as_torchaudio),
    ),
    Target("tdt_loss", ("transformers.loss.loss_tdt",), _transducer_router(_as_transformers)),
)


def patch() -> Patch:
    """Routes `torch.nn.functional.ctc_loss`, torchaudio's `rnnt_loss` and transformers' TDT loss to sternway.

    That includes `torch.nn.CTCLoss` and `torchaudio.transforms.RNNTLoss`. It imports neither library, and
    works whether they are imported before or after it. As a context manager it undoes all that at the end of
    the block. What only PyTorch can do still goes to the original: other devices and TorchScript, for
    example.
    """
    return Patch(_TARGETS)
