"""Puts calls to sternway into Paddle's dynamic autograd.

A `PyLayer` would be the usual way, but Paddle 3.3 frees one in its first `backward`, whatever `retain_graph`
says, and crashes in the second. So a result is an alias of its input, with other elements, and a hook on it
turns the result's gradient into the input's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

import sternway as sw
from sternway.paddle._private import BackwardPass, StaticValue, add_hook, alias, backward_pass

Rule = Callable[[Tensor, BackwardPass], Any]
"""From a result's gradient to its input's. That is on Paddle's graph if the pass creates one."""


def is_static(op: str, name: str, value: Tensor) -> bool:
    """Checks an input, and tells whether it belongs to a static graph."""
    if isinstance(value, StaticValue):
        return True
    if not isinstance(value, paddle.Tensor):
        raise sw.TypeError(f"{op}: {name} is a {type(value).__name__}, but must be a paddle.Tensor")
    if not (value.place.is_cpu_place() or value.place.is_gpu_place()):
        raise sw.DeviceError(f"{op}: {name} is on {value.place}, but sternway serves only cpu and gpu")
    return False


def adopt(result: Any) -> Tensor:
    """Hands a result to Paddle without a copy."""
    return result if isinstance(result, Tensor) else paddle.from_dlpack(result)


def records(x: Tensor) -> bool:
    return not x.stop_gradient and paddle.is_grad_enabled()


def attach(x: Tensor, result: Any, rule: Rule, saved: Sequence[Tensor] = ()) -> Tensor:
    """`result` as a function of `x`. `rule` reads the tensors `saved`, so changing those is an error."""
    value = adopt(result)
    if not records(x):
        return value
    if 0 in x.shape:  # Paddle ignores a hook's result if that is empty
        return attach(x.sum(), value, lambda *_: paddle.zeros([], x.dtype))
    versions = [each.inplace_version for each in saved]
    # Paddle keeps a hook as long as the result, so the hook itself lets go of what it holds.
    held = [(rule, saved)]
    unrounded: list[Tensor] = []

    def hook(grad: Tensor) -> Tensor:
        if not held:
            raise sw.ValueError("backward: this graph has been freed; pass retain_graph=True the first time")
        this_pass = backward_pass()
        held_rule, held_tensors = held[0] if this_pass.retains_graph else held.pop()
        if [each.inplace_version for each in held_tensors] != versions:
            raise sw.ValueError("backward: a tensor that the gradient needs was changed in place")
        with paddle.set_grad_enabled(this_pass.creates_graph):
            return adopt(held_rule(unrounded.pop() if unrounded else grad, this_pass))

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
