"""Puts calls to sternway into Paddle's autograd."""

import copy
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

import sternway as sw
from sternway._frameworks import fuses_gradient


def check_input(op: str, name: str, value: Tensor) -> None:
    if not (paddle.in_dynamic_mode() and isinstance(value, paddle.Tensor)):
        raise sw.TypeError(
            f"{op}: {name} is a {type(value).__name__}, but must be a paddle.Tensor in dynamic mode"
        )
    if not (value.place.is_cpu_place() or value.place.is_gpu_place()):
        raise sw.DeviceError(f"{op}: {name} is on {value.place}, but sternway serves only cpu and gpu")


def adopt(result: Any) -> Any:
    """Hands a result, or a tuple of them, to Paddle without a copy."""
    if isinstance(result, tuple):
        return tuple(map(adopt, result))
    return result if isinstance(result, Tensor) else paddle.from_dlpack(result)


def _snapshot(value: Any) -> Any:
    """A copy of an argument that `backward` will read, since by then the caller may have refilled it."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Tensor):
        return value.clone()
    if isinstance(value, (list, tuple)):
        return [_snapshot(item) for item in value]
    return sw.assign(value) if isinstance(value, sw.Tensor) else copy.copy(value)


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


@dataclasses.dataclass
class _Rule:
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    save: Callable[..., Sequence[Tensor]] | None
    options: Sequence[Any]


class _Operator(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, rule: _Rule, *inputs: Tensor) -> Any:
        results = adopt(rule.forward(*inputs, *rule.options))
        saved: Sequence[Tensor] = inputs
        if rule.save is not None:
            # A result itself would keep its own graph alive.
            saved = [x.detach() for x in rule.save(*_as_tuple(results), *inputs)]
        ctx.save_for_backward(*saved)
        ctx.versions = [x.inplace_version for x in saved]  # PyLayer does not check them
        ctx.frozen = [x.stop_gradient for x in inputs]
        ctx.rule = rule
        return results

    @staticmethod
    def backward(ctx: Any, *result_grads: Tensor) -> Any:
        if paddle.is_grad_enabled():
            raise NotImplementedError("backward: sternway has no second derivatives (create_graph)")
        saved = ctx.saved_tensor()
        if [x.inplace_version for x in saved] != ctx.versions:
            raise sw.ValueError("backward: a tensor that the gradient needs was changed in place")
        grads = _as_tuple(ctx.rule.backward(*result_grads, *saved, *ctx.rule.options))
        return tuple([None if frozen else adopt(x) for x, frozen in zip(grads, ctx.frozen, strict=True)])


def apply(
    inputs: Sequence[Tensor],
    options: Sequence[Any],
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    save: Callable[..., Sequence[Tensor]] | None = None,
) -> Any:
    """Calls an operator that is differentiable in each of `inputs`.

    Args:
        options: The other arguments, such as axes, labels and lengths.
        forward: `(*inputs, *options)` gives a result or a tuple of them.
        backward: `(*result_grads, *saved, *options)` gives a gradient per input.
        save: `(*results, *inputs)` gives the tensors that `backward` needs. The default is the inputs.
    """
    if not paddle.is_grad_enabled() or all(x.stop_gradient for x in inputs):
        return adopt(forward(*inputs, *options))
    rule = _Rule(forward, backward, save, _snapshot(options))
    results = _Operator.apply(rule, *inputs)  # type: ignore[no-untyped-call]
    living_rule = weakref.ref(rule)

    # Paddle 3.3 frees a PyLayer's context in `backward`, whatever `retain_graph` says, and crashes on
    # reaching it again. The rule dies with the context.
    def refuse_freed_context(_: Tensor) -> None:
        if living_rule() is None:
            raise sw.ValueError(
                "backward: Paddle allows one backward() through this operator, even with retain_graph; "
                "add the losses first, or use paddle.grad"
            )

    for y in _as_tuple(results):
        if not y.stop_gradient:
            y.register_hook(refuse_freed_context)
    return results


def apply_loss(
    scores: Tensor,
    labels: Sequence[Any],
    loss: Callable[..., sw.Tensor],
    loss_and_grad: Callable[..., tuple[sw.Tensor, Tensor]],
    scale: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Calls a loss, and either fuses or recomputes its gradient.

    Args:
        loss: `(scores, *labels)` gives the loss alone.
        loss_and_grad: `(loss_grad, scores, *labels)` gives both. A `loss_grad` of None means 1.
        scale: `(grad, loss_grad)` gives the fused gradient times the upstream one, and may overwrite `grad`.
    """
    fuse = paddle.is_grad_enabled() and not scores.stop_gradient and fuses_gradient(scores.element_size())
    unscaled: list[Tensor] = []

    def fused(*arguments: Any) -> sw.Tensor:
        value, grad = loss_and_grad(None, *arguments)
        unscaled.append(grad)
        return value

    def backward(loss_grad: Tensor, *arguments: Any) -> Tensor:
        if not unscaled:
            return loss_and_grad(loss_grad, *arguments)[1]
        return scale(unscaled.pop(), loss_grad)  # scaled in place, so it serves only once

    result: Tensor = apply((scores,), labels, fused if fuse else loss, backward)
    return result
