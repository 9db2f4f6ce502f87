"""softmax, logsumexp and framing with Paddle's signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

import sternway as sw
from sternway.paddle import _static
from sternway.paddle._bridge import adopt, attach, is_static, linear, records, saved, without_derivative
from sternway.paddle._private import BackwardPass, alias, dynamic

_FLOATING = (paddle.float32, paddle.float64, paddle.float16, paddle.bfloat16)


def _resolve_aliases(op: str, x: Any, axis: Any, input: Any, dim: Any) -> tuple[Tensor, Any]:
    """Paddle also takes PyTorch's names for the first two arguments."""
    if (x is None) == (input is None):
        raise TypeError(f"{op}() needs either x or its alias, input")
    return (input if x is None else x), (axis if dim is None else dim)


def _stored(y: Tensor, out: Tensor | None) -> Tensor:
    return y if out is None else paddle.assign(y, out)


def _computed_in(x: Tensor) -> Any:
    return paddle.float64 if x.dtype == paddle.float64 else paddle.float32


def _attached_by_result(
    x: Tensor, y: Tensor, gradient: Callable[..., Any], recorded: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`y` as a function of `x`, of the same shape, whose gradient needs only `y`.

    `gradient(y, y_grad)` calls sternway, and `recorded(y, y_grad)` is the same in Paddle's operators.
    """
    if not records(x):
        return y
    place_of_x = alias(x, y)  # without keeping its elements alive
    saved_y = saved(y)

    def rule(y_grad: Tensor, this_pass: BackwardPass) -> Any:
        if not this_pass.creates_graph:
            return gradient(saved_y(), y_grad)
        again = _attached_by_result(place_of_x, saved_y(), gradient, recorded)
        wide = _computed_in(y)
        return recorded(again.astype(wide), y_grad.astype(wide)).astype(y.dtype)

    return attach(x, y, rule)


def _softmax_grad(axis: Any) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda y, y_grad: y * (y_grad - (y_grad * y).sum(axis, keepdim=True))


@dynamic
def softmax(
    x: Tensor | None = None,
    axis: int = -1,
    dtype: Any = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    input: Tensor | None = None,
    dim: int | None = None,
) -> Tensor:
    """`paddle.nn.functional.softmax`, without its clip: -inf gives exactly 0."""
    x, axis = _resolve_aliases("softmax", x, axis, input, dim)
    static = is_static("softmax", "x", x)
    x = x if dtype is None else x.astype(dtype)
    if static:
        return _stored(_static.softmax(x, axis), out)
    y = adopt(sw.softmax(x.detach(), axis))
    return _stored(
        _attached_by_result(x, y, lambda y, y_grad: sw.softmax_grad(y, y_grad, axis), _softmax_grad(axis)),
        out,
    )


@dynamic
def log_softmax(
    x: Tensor | None = None,
    axis: int = -1,
    dtype: Any = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    input: Tensor | None = None,
    dim: int | None = None,
) -> Tensor:
    """`paddle.nn.functional.log_softmax`, without its clip at -64."""
    x, axis = _resolve_aliases("log_softmax", x, axis, input, dim)
    static = is_static("log_softmax", "x", x)
    x = x if dtype is None else x.astype(dtype)
    if static:
        return _stored(_static.log_softmax(x, axis), out)
    y = _attached_by_result(
        x,
        adopt(sw.log_softmax(x.detach(), axis)),
        lambda y, y_grad: sw.log_softmax_grad(y, y_grad, axis),
        lambda y, y_grad: y_grad - y.exp() * y_grad.sum(axis, keepdim=True),
    )
    return _stored(y, out)


def _dynamic_logsumexp(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    y = sw.logsumexp(x.detach(), axis, keepdim)
    saved_x = saved(x)

    def rule(y_grad: Tensor, this_pass: BackwardPass) -> Any:
        x = saved_x()
        if not this_pass.creates_graph or x.is_complex():
            grad = sw.logsumexp_grad(x.detach(), y, y_grad.detach(), axis, keepdim)
            return without_derivative(
                "logsumexp: sternway has no complex second derivatives", grad, x, y_grad
            )
        # The gradient is the softmax over the same axes, times the upstream one.
        axes = [axis] if isinstance(axis, int) else list(axis or range(x.ndim))
        wide = x.astype(_computed_in(x))
        total = adopt(sw.logsumexp(wide.detach(), axis, True))
        shares = adopt(sw.logsumexp_grad(wide.detach(), total, paddle.ones_like(total), axis, True))
        shares = _attached_by_result(wide, shares, _softmax_grad(axes), _softmax_grad(axes))
        return (shares * y_grad.astype(wide.dtype).reshape(total.shape)).astype(x.dtype)

    # A copy, since the caller may change the result in place.
    return attach(x, sw.assign(y) if records(x) else y, rule)


@dynamic
def logsumexp(
    x: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    input: Tensor | None = None,
    dim: int | Sequence[int] | None = None,
) -> Tensor:
    """`paddle.logsumexp`. Integers give float32."""
    x, axis = _resolve_aliases("logsumexp", x, axis, input, dim)
    function = _static.logsumexp if is_static("logsumexp", "x", x) else _dynamic_logsumexp
    return _stored(
        function(x if x.dtype in _FLOATING or paddle.is_complex(x) else x.astype("float32"), axis, keepdim),
        out,
    )


@dynamic
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """`paddle.signal.frame`, on any axis. One other than -1 becomes [frames, frame_length]."""
    options = (frame_length, hop_length, axis)
    if is_static("frame", "x", x):
        return _static.frame(x, *options)
    shape = x.shape

    def add_up(frames: Tensor) -> sw.Tensor:
        dtype = str(frames.dtype).removeprefix("paddle.")  # a name is parsed far faster than Paddle's object
        return sw.frame_grad(sw.empty(shape, dtype, "meta"), frames, *options)

    return linear(x, lambda signal: sw.frame(signal, *options), add_up)


@dynamic
def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """`paddle.signal.overlap_add`, on any axis of the result. The hop may exceed the frame."""
    if is_static("overlap_add", "x", x):
        return _static.overlap_add(x, hop_length, axis)
    shape = x.shape

    def cut(signal: Tensor) -> Any:
        if 0 in shape:
            return paddle.empty(shape, signal.dtype)
        return sw.frame(signal, shape[-2 if axis == -1 else axis % (len(shape) - 1) + 1], hop_length, axis)

    return linear(x, lambda frames: sw.overlap_add(frames, hop_length, axis), cut)
