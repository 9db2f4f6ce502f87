"""sternway's operators with Paddle's signatures and conventions, for dynamic-graph tensors."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import paddle
from paddle import Tensor
from paddle.jit.marker import force_dynamic
from paddle.jit.sot.utils.utils import no_eval_frame

import sternway as sw

__all__ = ["CTCLoss", "ctc_loss", "frame", "log_softmax", "logsumexp", "overlap_add", "softmax"]

_FULL_PRECISION = (paddle.float32, paddle.float64)
_FLOATING = (*_FULL_PRECISION, paddle.float16, paddle.bfloat16)

_Arguments = ParamSpec("_Arguments")


def _dynamic(function: Callable[_Arguments, Tensor]) -> Callable[_Arguments, Tensor]:
    """Makes `to_static` break its graph at `function`, and keep out of the calls inside it."""
    untraced = no_eval_frame(function)  # type: ignore[no-untyped-call]
    return force_dynamic(functools.wraps(function)(untraced))


def _check_input(op: str, name: str, value: Tensor) -> None:
    if not (paddle.in_dynamic_mode() and isinstance(value, paddle.Tensor)):
        raise sw.TypeError(
            f"{op}: {name} is a {type(value).__name__}, but must be a paddle.Tensor in dynamic mode"
        )
    if not (value.place.is_cpu_place() or value.place.is_gpu_place()):
        raise sw.DeviceError(f"{op}: {name} is on {value.place}, but sternway serves only cpu and gpu")


def _adopt(result: Any) -> Tensor:
    """Hands a result to Paddle without a copy."""
    return result if isinstance(result, Tensor) else paddle.from_dlpack(result)


@dataclasses.dataclass
class _Rule:
    function: Callable[[Tensor], sw.Tensor]
    gradient: Callable[[Tensor, Tensor], sw.Tensor | Tensor]
    """Takes the input, or with `from_output` the output, and then the output's gradient."""
    from_output: bool


class _Operator(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rule: _Rule) -> Tensor:
        y = _adopt(rule.function(x))
        saved = y.detach() if rule.from_output else x  # y itself would keep its own graph alive
        ctx.save_for_backward(saved)
        ctx.version = saved.inplace_version  # PyLayer does not check it
        ctx.rule = rule
        return y

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> Tensor:
        if paddle.is_grad_enabled():
            raise NotImplementedError("backward: sternway has no second derivatives (create_graph)")
        (saved,) = ctx.saved_tensor()
        if saved.inplace_version != ctx.version:
            raise sw.ValueError("backward: a tensor that the gradient needs was changed in place")
        return _adopt(ctx.rule.gradient(saved, y_grad))


def _apply(
    x: Tensor,
    function: Callable[[Tensor], sw.Tensor],
    gradient: Callable[[Tensor, Tensor], sw.Tensor | Tensor],
    from_output: bool = False,
) -> Tensor:
    rule = _Rule(function, gradient, from_output)
    y: Tensor = _Operator.apply(x, rule)  # type: ignore[no-untyped-call]
    living_rule = weakref.ref(rule)

    # Paddle 3.3 frees a PyLayer's context in `backward`, whatever `retain_graph` says, and crashes on
    # reaching it again. The rule dies with the context.
    def refuse_freed_context(_: Tensor) -> None:
        if living_rule() is None:
            raise sw.ValueError(
                "backward: Paddle allows one backward() through this operator, even with retain_graph; "
                "add the losses first, or use paddle.grad"
            )

    if not y.stop_gradient:
        y.register_hook(refuse_freed_context)
    return y


@_dynamic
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
    _check_input("ctc_loss", "log_probs", log_probs)
    options: dict[str, Any] = {
        "blank": blank,
        "reduction": reduction,
        "zero_infinity": True,
        "norm_by_times": bool(norm_by_times),
    }
    # Half types leave the gradient to `backward`, where loss scaling acts before it is rounded.
    wants_grad = paddle.is_grad_enabled() and not log_probs.stop_gradient
    # `backward` reads these again, and by then the caller may have refilled them.
    targets = [
        x.clone() if wants_grad and isinstance(x, Tensor) else x
        for x in (labels, input_lengths, label_lengths)
    ]
    fused = wants_grad and log_probs.dtype in _FULL_PRECISION
    unscaled: list[Tensor] = []

    def loss_and_grad(logits: Tensor, loss_grad: Tensor | None) -> tuple[sw.Tensor, Tensor]:
        # A transposed [B, T, V] gets a gradient of that layout, or autograd would copy it.
        transposed = logits.ndim == 3 and logits.strides[0] < logits.strides[1]
        scores = logits.transpose([1, 0, 2]) if transposed else logits
        loss, grad = sw.ctc_loss_and_grad(
            scores, *targets, batch_first=transposed, loss_grad=loss_grad, **options
        )
        return loss, _adopt(grad).transpose([1, 0, 2]) if transposed else _adopt(grad)

    def function(logits: Tensor) -> sw.Tensor:
        if not fused:
            return sw.ctc_loss(logits, *targets, **options)
        loss, grad = loss_and_grad(logits, None)
        unscaled.append(grad)
        return loss

    def gradient(logits: Tensor, loss_grad: Tensor) -> Tensor:
        if not unscaled:
            return loss_and_grad(logits, loss_grad)[1]
        grad = unscaled.pop()  # scaled in place, so it serves only once
        sw.ctc_loss_grad(grad, loss_grad, targets[1], out=grad)
        return grad

    return _apply(log_probs, function, gradient)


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


def _normalise(
    function: Callable[..., sw.Tensor],
    gradient: Callable[..., sw.Tensor],
    x: Tensor,
    axis: int,
    dtype: Any,
) -> Tensor:
    _check_input(function.__name__, "x", x)
    return _apply(
        x if dtype is None else x.astype(dtype),
        lambda x: function(x, axis),
        lambda y, y_grad: gradient(y, y_grad, axis),
        from_output=True,
    )


@_dynamic
def softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """`paddle.nn.functional.softmax`, without its clip: -inf gives exactly 0."""
    return _normalise(sw.softmax, sw.softmax_grad, x, axis, dtype)


@_dynamic
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """`paddle.nn.functional.log_softmax`, without its clip at -64."""
    return _normalise(sw.log_softmax, sw.log_softmax_grad, x, axis, dtype)


@_dynamic
def logsumexp(
    x: Tensor, axis: int | Sequence[int] | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """`paddle.logsumexp`. Integers give float32."""
    _check_input("logsumexp", "x", x)
    kept: list[sw.Tensor] = []

    def forward(x: Tensor) -> sw.Tensor:
        y = sw.logsumexp(x, axis, keepdim)
        kept.append(sw.assign(y))  # a copy, since the caller may change the result in place
        return y

    return _apply(
        x if x.dtype in _FLOATING or x.is_complex() else x.astype("float32"),
        forward,
        lambda x, y_grad: sw.logsumexp_grad(x, kept[0], y_grad, axis, keepdim),
    )


@_dynamic
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """`paddle.signal.frame`."""
    _check_input("frame", "x", x)
    return _apply(
        x,
        lambda x: sw.frame(x, frame_length, hop_length, axis),
        lambda x, y_grad: sw.frame_grad(x, y_grad, frame_length, hop_length, axis),
    )


@_dynamic
def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """`paddle.signal.overlap_add`. The hop may exceed the frame."""
    _check_input("overlap_add", "x", x)

    def gradient(frames: Tensor, y_grad: Tensor) -> sw.Tensor:
        if 0 in frames.shape:
            return sw.assign(frames)
        return sw.frame(y_grad, frames.shape[1 if axis == 0 else -2], hop_length, axis)

    return _apply(x, lambda x: sw.overlap_add(x, hop_length, axis), gradient)
