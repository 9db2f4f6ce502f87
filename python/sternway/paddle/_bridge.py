"""Puts calls to sternway into Paddle's dynamic autograd.

A `PyLayer` would be the usual way, but Paddle 3.3 frees one in its first `backward`, whatever `retain_graph`
says, and crashes in the second. So a result is an alias of its input, with other elements, and a hook on it
turns the result's gradient into the input's.
"""

from collections.abc import Callable
from typing import Any

import paddle
from paddle import Tensor

import sternway as sw
from sternway.paddle._private import (
    BackwardPass,
    StaticValue,
    add_hook,
    alias,
    backward_pass,
    from_host_capsule,
)

Rule = Callable[[Tensor, BackwardPass], Any]
"""From a result's gradient to its input's. That is on Paddle's graph if the pass creates one."""


def is_static(op: str, name: str, value: Tensor) -> bool:
    """Checks an input, and tells whether it belongs to a static graph."""
    if isinstance(value, StaticValue):
        return True
    if not isinstance(value, paddle.Tensor):
        raise sw.TypeError(f"{op}: {name} is a {type(value).__name__}, but must be a paddle.Tensor")
    place = value.place
    if not (place.is_cpu_place() or place.is_gpu_place()):
        raise sw.DeviceError(f"{op}: {name} is on {place}, but sternway serves only cpu and gpu")
    return False


def adopt(result: Any) -> Tensor:
    """Hands a result to Paddle without a copy.

    It must not be a view of a tensor that was adopted before: Paddle deadlocks if freeing one frees another.
    """
    if isinstance(result, Tensor):
        return result
    return from_host_capsule(result.__dlpack__()) if result.device == "cpu" else paddle.from_dlpack(result)


def records(x: Tensor) -> bool:
    return not x.stop_gradient and paddle.is_grad_enabled()


def saved(x: Tensor) -> Callable[[], Tensor]:
    """Keeps `x` for a rule. The function gives it back, unless it has been changed in place."""
    version = x.inplace_version

    def unchanged() -> Tensor:
        if x.inplace_version != version:
            raise sw.ValueError("backward: a tensor that the gradient needs was changed in place")
        return x

    return unchanged


def attach(x: Tensor, result: Any, rule: Rule) -> Tensor:
    """`result` as a function of `x`."""
    value = adopt(result)
    if not records(x):
        return value
    if 0 in x.shape:  # Paddle ignores a hook's result if that is empty
        return attach(x.sum(), value, lambda *_: paddle.zeros([], x.dtype))
    # Paddle keeps a hook as long as the result, so the hook itself lets go of what it holds.
    held = [rule]
    unrounded: list[Tensor] = []

    def hook(grad: Tensor) -> Tensor:
        if not held:
            raise sw.ValueError("backward: this graph has been freed; pass retain_graph=True the first time")
        this_pass = backward_pass()
        held_rule = held[0] if this_pass.retains_graph else held.pop()
        upstream = unrounded.pop() if unrounded else grad
        if paddle.is_grad_enabled() == this_pass.creates_graph:
            return adopt(held_rule(upstream, this_pass))
        with paddle.set_grad_enabled(this_pass.creates_graph):
            return adopt(held_rule(upstream, this_pass))

    hooked = alias(x, value)
    add_hook(hooked, hook)
    if value.dtype != x.dtype:  # Paddle rounds the gradient to the dtype of `x` on its way to that hook
        hooked = alias(hooked)
        add_hook(hooked, unrounded.append)
    return alias(hooked)  # so that the caller's own hooks see the result's gradient


def linear(x: Tensor, function: Callable[[Tensor], Any], transpose: Callable[[Tensor], Any]) -> Tensor:
    """A linear function and its transpose are each other's gradient, to any order."""
    return attach(x, function(x.detach()), lambda grad, _: linear(grad, transpose, function))


def without_derivative(message: str, result: Any, *sources: Tensor) -> Tensor:
    """`result` as a function of `sources` that it is an error to differentiate."""

    def refuse(*_: Any) -> None:
        raise NotImplementedError(message)

    if not paddle.is_grad_enabled():
        return adopt(result)
    return attach(paddle.add_n([x.astype("float32").sum() for x in sources]), result, refuse)
