"""Autograd for a loss whose kernel can give the gradient of its scores in the same pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import sternway as sw
from sternway._frameworks import fuses_gradient
from sternway.torch import _private
from sternway.torch._batching import merging_batches
from sternway.torch._bridge import hosted
from sternway.torch._operator import Operator, count_tensors, like, node_class


def slope_of(grad: Tensor, tangent: Tensor, batch_axis: int, like_loss: Tensor) -> Tensor:
    """The inner products, by sequence unless the loss is reduced. A tangent in padding is never read."""
    terms = grad.to(like_loss.dtype) * torch.where(grad == 0, 0, tangent)
    return terms.sum([axis for axis in range(grad.dim()) if axis != batch_axis or like_loss.dim() == 0])


class Loss:
    """A callable on `(scores, *labels, *options)` that either fuses or recomputes the gradient.

    Args:
        schema, kernel, symbolic: The loss alone, as for `Operator`.
        batch_axis: That of the scores.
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
        batch_axis: int,
        fused: Callable[..., tuple[Tensor, Tensor]],
        recompute: Callable[..., Tensor],
        scale: Callable[..., Any],
    ) -> None:
        def jvp(tangent: Tensor, scores: Tensor, *others: Any) -> Tensor:
            shape, dtype = symbolic(scores, *others)
            ones = torch.ones(shape, dtype=dtype, device=scores.device)
            return slope_of(recompute(ones, scores, *others), tangent, batch_axis, ones)

        self._deferred = Operator(
            schema,
            kernel,
            symbolic,
            save=lambda loss, *arguments: arguments,
            backward=recompute,
            jvp=jvp,
            batched=lambda operator, *arguments: merging_batches(
                operator, arguments, (batch_axis, 0, 0, 0), 0
            ),
            labels=count_tensors(schema) - 1,
            resizable=True,
        )
        self._fused = _fused_function(self._deferred.name, fused, recompute, scale).apply

    def __call__(self, *arguments: Any) -> Tensor:
        scores = arguments[0]
        fuse = (
            scores.requires_grad
            and torch.is_grad_enabled()
            and fuses_gradient(scores.dtype.itemsize)
            and not (_private.in_forward_mode() or _private.needs_dispatcher((scores,)))
        )
        loss: Tensor = self._fused(scores, arguments[1:]) if fuse else self._deferred(*arguments)
        return loss


def _fused_function(
    name: str,
    fused: Callable[..., tuple[Tensor, Tensor]],
    recompute: Callable[..., Tensor],
    scale: Callable[..., Any],
) -> Any:
    """The node that keeps the gradient. It needs the labels again only to be differentiated."""
    scaled_copy = Operator(
        f"{name}_scale_grad(Tensor grad, Tensor loss_grad) -> Tensor",
        lambda grad, loss_grad, out: scale(grad, loss_grad, out=out),
        like,
    )

    def forward(ctx: Any, scores: Tensor, others: tuple[Any, ...]) -> Tensor:
        # The caller may refill its targets and lengths. sternway copies them faster than `clone` does.
        ctx.others = (*[sw.assign(x) if x.is_cpu else x.clone() for x in others[:3]], *others[3:])
        loss, grad = fused(scores, *ctx.others)
        ctx.save_for_backward(grad, scores)
        return loss.clone() if loss.is_cpu else loss  # as `resizable` does

    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor, None]:
        grad, scores = ctx.saved_tensors
        if torch.is_grad_enabled() or _private.in_forward_mode():
            others = [from_dlpack(x) if isinstance(x, sw.Tensor) else x for x in ctx.others]
            return recompute(loss_grad, scores, *others), None
        if _private.needs_dispatcher((loss_grad,)) or _private.graph_is_retained():
            return scaled_copy(grad, loss_grad), None
        if loss_grad.is_cpu and loss_grad.dim() == 0 and loss_grad.item() == 1:
            return grad, None
        with hosted(grad):
            scale(grad, loss_grad, out=grad)
        return grad, None

    return node_class(f"fused_{name}", forward, backward)
