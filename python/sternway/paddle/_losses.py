"""The CTC and RNN-T losses with Paddle's signatures."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

import sternway as sw
from sternway._frameworks import fuses_gradient
from sternway.paddle import _static
from sternway.paddle._bridge import adopt, attach, is_static, records, saved, without_derivative
from sternway.paddle._private import BackwardPass, dynamic


def _snapshot(value: Any) -> Any:
    """A copy of labels or lengths, which the caller may have refilled by the time of `backward`."""
    if isinstance(value, (Tensor, sw.Tensor)):
        return sw.assign(value)
    return [_snapshot(item) for item in value] if isinstance(value, (list, tuple)) else copy.copy(value)


def _attached_loss(
    scores: Tensor,
    labels: Sequence[Any],
    loss: Callable[..., sw.Tensor],
    loss_and_grad: Callable[..., tuple[sw.Tensor, Tensor]],
    scale: Callable[[Tensor, Tensor, bool], Tensor],
    recorded_grad: Callable[..., Tensor],
) -> Tensor:
    """Calls a loss, and either fuses or recomputes its gradient.

    Args:
        loss: `(scores, *labels)` gives the loss alone.
        loss_and_grad: `(loss_grad, scores, *labels)` gives both. A `loss_grad` of None means 1.
        scale: `(grad, loss_grad, in_place)` multiplies the fused gradient by the upstream one.
        recorded_grad: `(loss_grad, scores, *labels)` gives the gradient on Paddle's graph.
    """
    plain = scores.detach()
    if not records(scores):
        return adopt(loss(plain, *labels))
    labels = _snapshot(labels)
    saved_scores = saved(scores)
    fuses = fuses_gradient(scores.element_size())
    value, fused_grad = loss_and_grad(None, plain, *labels) if fuses else (loss(plain, *labels), None)

    def rule(loss_grad: Tensor, this_pass: BackwardPass) -> Tensor:
        if this_pass.creates_graph:
            return recorded_grad(loss_grad, saved_scores(), *labels)
        if fused_grad is None:
            return loss_and_grad(loss_grad, saved_scores().detach(), *labels)[1]
        return scale(fused_grad, loss_grad, not this_pass.retains_graph)

    return attach(scores, value, rule)


def _scale_frames(grad: Tensor, loss_grad: Tensor, in_place: bool, *, batch_first: bool = False) -> Tensor:
    scaled = sw.ctc_loss_grad(grad, loss_grad, batch_first=batch_first, out=grad if in_place else None)
    return grad if in_place else adopt(scaled)


def _scale_nodes(grad: Tensor, loss_grad: Tensor, in_place: bool) -> Tensor:
    """Scales each sequence of a transducer's gradient with CTC's kernel, to which the nodes are frames."""
    return _scale_frames(grad.flatten(1, 2), loss_grad, in_place, batch_first=True).reshape(grad.shape)


@dynamic
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """`paddle.nn.functional.ctc_loss`. As there, `log_probs` holds raw logits, [T, B, V].

    A target that cannot fit scores 0 with gradient 0, whatever `zero_infinity` says.
    `norm_by_times` divides each sequence's gradient, but not its loss, by its length.
    """
    targets = (labels, input_lengths, label_lengths)
    if is_static("ctc_loss", "log_probs", log_probs):
        return _static.ctc_loss(log_probs, targets, blank, reduction, norm_by_times)
    options: dict[str, Any] = {
        "blank": blank,
        "reduction": reduction,
        "zero_infinity": True,
        "norm_by_times": bool(norm_by_times),
    }

    def loss_and_grad(loss_grad: Tensor | None, logits: Tensor, *targets: Any) -> tuple[sw.Tensor, Tensor]:
        # A transposed [B, T, V] gets a gradient of that layout, or autograd would copy it.
        transposed = logits.ndim == 3 and logits.strides[0] < logits.strides[1]
        scores = logits.transpose([1, 0, 2]) if transposed else logits
        loss, grad = sw.ctc_loss_and_grad(
            scores, *targets, batch_first=transposed, loss_grad=loss_grad, **options
        )
        return loss, adopt(grad).transpose([1, 0, 2]) if transposed else adopt(grad)

    def recorded_grad(loss_grad: Tensor, logits: Tensor, *targets: Any) -> Tensor:
        wide = logits.astype(loss_grad.dtype)
        saved_wide = saved(wide)

        def hessian_times(vector: Tensor, _: BackwardPass) -> Tensor:
            product = sw.ctc_loss_hvp(saved_wide().detach(), *targets, vector=vector.detach(), **options)[1]
            return without_derivative("ctc_loss: sternway has no third derivatives", product, wide, vector)

        unweighted = attach(wide, loss_and_grad(None, wide.detach(), *targets)[1], hessian_times)
        return (unweighted * loss_grad.reshape([1, -1, 1])).astype(logits.dtype)

    loss = functools.partial(sw.ctc_loss, **options)
    return _attached_loss(log_probs, targets, loss, loss_and_grad, _scale_frames, recorded_grad)


class CTCLoss(paddle.nn.CTCLoss):
    """`paddle.nn.CTCLoss` on `ctc_loss`."""

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        options = (self.blank, self.reduction, norm_by_times, getattr(self, "zero_infinity", False))
        return ctc_loss(log_probs, labels, input_lengths, label_lengths, *options)


@dynamic
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`paddle.nn.functional.rnnt_loss`. `input` holds raw logits, [B, T, U+1, V], as on Paddle's GPU.

    Log-probabilities, which Paddle's CPU needs, give the same loss. A sequence with no path has loss +inf
    and gradient 0. `fastemit_lambda` changes the gradient and not the loss.
    """
    targets = (label, input_lengths, label_lengths)
    if is_static("rnnt_loss", "input", input):
        return _static.rnnt_loss(input, targets, blank, reduction, fastemit_lambda)
    options: dict[str, Any] = {"blank": blank, "reduction": reduction, "fastemit_lambda": fastemit_lambda}

    def loss_and_grad(loss_grad: Tensor | None, *arguments: Any) -> tuple[sw.Tensor, Tensor]:
        loss, grad = sw.rnnt_loss_and_grad(*arguments, loss_grad=loss_grad, **options)
        return loss, adopt(grad)

    def recorded_grad(loss_grad: Tensor, logits: Tensor, *targets: Any) -> Tensor:
        grad = loss_and_grad(loss_grad.detach(), logits.detach(), *targets)[1]
        return without_derivative("rnnt_loss: sternway has no second derivatives", grad, logits, loss_grad)

    loss = functools.partial(sw.rnnt_loss, **options)
    return _attached_loss(input, targets, loss, loss_and_grad, _scale_nodes, recorded_grad)


class RNNTLoss(paddle.nn.RNNTLoss):
    """`paddle.nn.RNNTLoss` on `rnnt_loss`."""

    def forward(self, input: Tensor, label: Tensor, input_lengths: Tensor, label_lengths: Tensor) -> Tensor:
        options = (self.blank, self.fastemit_lambda, self.reduction, self.name)
        return rnnt_loss(input, label, input_lengths, label_lengths, *options)
