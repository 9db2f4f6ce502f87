"""Autograd for a loss whose kernel can give the gradient of its scores in the same pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sternway._frameworks import fuses_gradient
from sternway.torch import _private
from sternway.torch._bridge import hosted
from sternway.torch._operator import Operator, count_tensors, like, no_forward_mode


class Loss:
    """A callable on `(scores, *labels, *options)` that either fuses or recomputes the gradient.

    Args:
        schema, kernel, symbolic: The loss alone, as for `Operator`.
        fused: `(*arguments)` gives the loss and the gradient of its sum, from plain tensors.
        recompute: `(loss_grad, *arguments)` gives the gradient, through an `Operator`.
        scale: sternway's `(grad, loss_grad, out=)`, which applies the upstream gradient to the fused one.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        symbolic: Callable[..., Any],
        *,
        fused: Callable[..., tuple[Tensor, Tensor]],
        recompute: Callable[..., Tensor],
        scale: Callable[..., Any],
    ) -> None:
        self._deferred = Operator(
            schema,
            kernel,
            symbolic,
            save=lambda loss, *arguments: arguments,
            backward=recompute,
            labels=count_tensors(schema) - 1,
            resizable=True,
        )
        self._fused = _fused_function(self._deferred.name, fused, scale).apply

    def __call__(self, *arguments: Any) -> Tensor:
        scores = arguments[0]
        fuse = (
            scores.requires_grad
            and torch.is_grad_enabled()
            and fuses_gradient(scores.dtype.itemsize)
            and not _private.needs_dispatcher((scores,))
        )
        loss: Tensor = self._fused(scores, arguments[1:]) if fuse else self._deferred(*arguments)
        return loss


def _fused_function(name: str, fused: Callable[..., tuple[Tensor, Tensor]], scale: Callable[..., Any]) -> Any:
    """The node that keeps the gradient, and so needs no labels or lengths in `backward`."""
    # The unused `scores` tie the result to the graph, so that a second derivative is an error and not 0.
    scaled_copy = Operator(
        f"{name}_scale_grad(Tensor grad, Tensor loss_grad, Tensor scores) -> Tensor",
        lambda grad, loss_grad, scores, out: scale(grad, loss_grad, out=out),
        like,
    )

    def forward(ctx: Any, scores: Tensor, others: tuple[Any, ...]) -> Tensor:
        loss, grad = fused(scores, *others)
        ctx.save_for_backward(grad, scores)
        return loss.clone() if loss.is_cpu else loss  # as `resizable` does

    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor, None]:
        grad, scores = ctx.saved_tensors
        if (
            _private.needs_dispatcher((loss_grad,))
            or _private.graph_is_retained()
            or _private.in_forward_mode()
            or torch.is_grad_enabled()
        ):
            return scaled_copy(grad, loss_grad, scores), None
        with hosted(grad):
            scale(grad, loss_grad, out=grad)  # free for a factor of 1
        return grad, None

    def jvp(ctx: Any, *tangents: Tensor) -> None:
        raise no_forward_mode(name)

    methods = {method.__name__: staticmethod(method) for method in (forward, backward, jvp)}  # type: ignore[arg-type]
    return type("Fused" + name.title().replace("_", ""), (torch.autograd.Function,), methods)
