"""The functions and layers of `sternway.paddle`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor

import sternway as sw
from sternway.paddle._bridge import adopt, apply, apply_loss, check_input
from sternway.paddle._private import dynamic

_FLOATING = (paddle.float32, paddle.float64, paddle.float16, paddle.bfloat16)


def _scale_frames(grad: Tensor, loss_grad: Tensor, *, batch_first: bool = False) -> Tensor:
    sw.ctc_loss_grad(grad, loss_grad, batch_first=batch_first, out=grad)
    return grad


def _scale_nodes(grad: Tensor, loss_grad: Tensor) -> Tensor:
    """Scales each sequence of a transducer's gradient with CTC's kernel, to which the nodes are frames."""
    return _scale_frames(grad.flatten(1, 2), loss_grad, batch_first=True).reshape(grad.shape)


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
    check_input("ctc_loss", "log_probs", log_probs)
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

    targets = (labels, input_lengths, label_lengths)
    loss = functools.partial(sw.ctc_loss, **options)
    return apply_loss(log_probs, targets, loss, loss_and_grad, _scale_frames)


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
    check_input("rnnt_loss", "input", input)
    options: dict[str, Any] = {"blank": blank, "reduction": reduction, "fastemit_lambda": fastemit_lambda}

    def loss_and_grad(loss_grad: Tensor | None, *arguments: Any) -> tuple[sw.Tensor, Tensor]:
        loss, grad = sw.rnnt_loss_and_grad(*arguments, loss_grad=loss_grad, **options)
        return loss, adopt(grad)

    targets = (label, input_lengths, label_lengths)
    loss = functools.partial(sw.rnnt_loss, **options)
    return apply_loss(input, targets, loss, loss_and_grad, _scale_nodes)


class RNNTLoss(paddle.nn.RNNTLoss):
    """`paddle.nn.RNNTLoss` on `rnnt_loss`."""

    def forward(self, input: Tensor, label: Tensor, input_lengths: Tensor, label_lengths: Tensor) -> Tensor:
        options = (self.blank, self.fastemit_lambda, self.reduction, self.name)
        return rnnt_loss(input, label, input_lengths, label_lengths, *options)


def _normalise(op: str, function: Any, gradient: Any, x: Tensor, axis: int, dtype: Any) -> Tensor:
    check_input(op, "x", x)
    y: Tensor = apply(
        (x if dtype is None else x.astype(dtype),),
        (axis,),
        function,
        lambda y_grad, y, axis: gradient(y, y_grad, axis),
        save=lambda y, x: (y,),
    )
    return y


@dynamic
def softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """`paddle.nn.functional.softmax`, without its clip: -inf gives exactly 0."""
    return _normalise("softmax", sw.softmax, sw.softmax_grad, x, axis, dtype)


@dynamic
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """`paddle.nn.functional.log_softmax`, without its clip at -64."""
    return _normalise("log_softmax", sw.log_softmax, sw.log_softmax_grad, x, axis, dtype)


@dynamic
def logsumexp(
    x: Tensor, axis: int | Sequence[int] | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """`paddle.logsumexp`. Integers give float32."""
    check_input("logsumexp", "x", x)
    kept: list[sw.Tensor] = []

    def save(y: Tensor, x: Tensor) -> tuple[Tensor]:
        kept.append(sw.assign(y))  # a copy, since the caller may change the result in place
        return (x,)

    y: Tensor = apply(
        (x if x.dtype in _FLOATING or x.is_complex() else x.astype("float32"),),
        (axis, keepdim),
        sw.logsumexp,
        lambda y_grad, x, *options: sw.logsumexp_grad(x, kept[0], y_grad, *options),
        save,
    )
    return y


@dynamic
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """`paddle.signal.frame`."""
    check_input("frame", "x", x)
    options = (frame_length, hop_length, axis)
    y: Tensor = apply((x,), options, sw.frame, lambda y_grad, x, *options: sw.frame_grad(x, y_grad, *options))
    return y


@dynamic
def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """`paddle.signal.overlap_add`. The hop may exceed the frame."""
    check_input("overlap_add", "x", x)

    def gradient(y_grad: Tensor, frames: Tensor, hop_length: int, axis: int) -> sw.Tensor:
        if 0 in frames.shape:
            return sw.assign(frames)
        return sw.frame(y_grad, frames.shape[1 if axis == 0 else -2], hop_length, axis)

    y: Tensor = apply((x,), (hop_length, axis), sw.overlap_add, gradient)
    return y
