"""Any registered operator as a JAX primitive, and the derivatives of those that are losses."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

import sternway as sw
from sternway.jax import _xla

Arrays = Sequence[jax.Array]
# The shape and dtype of a result for one sequence of the batch.
Result = tuple[tuple[int, ...], Any]

_MESSAGE_BYTES = 256

_apply: Any = Primitive("sternway")
_apply.multiple_results = True
_xla.register_handlers()


def apply(operator: str, inputs: Arrays, results: Sequence[Result], **attributes: Any) -> Arrays:
    """Runs an operator whose inputs and results all have the batch as axis 0, and whose sequences are
    independent. The first input has further axes, and optional ones may be left off the end. A list attribute
    is given as a tuple. A derivative comes from `with_saved_gradients`, `custom_jvp` or `custom_vjp`."""
    outputs: Arrays = _apply.bind(
        *shard_by_batch(inputs),
        operator=operator,
        results=tuple(results),
        attributes=tuple(attributes.items()),
        batch_rank=1,
    )
    return outputs


def with_saved_gradients(
    losses: Callable[..., Arrays], losses_and_gradients: Callable[..., tuple[Arrays, Sequence[Arrays]]]
) -> Callable[..., Arrays]:
    """Makes `losses`, each of shape [B], differentiable by its leading inputs.

    `losses_and_gradients` takes the same inputs, and also returns `gradients[i][j]`, that of loss i by
    input j. They are saved and scaled, not recomputed, since XLA fuses the scaling into whatever comes next.
    """
    function = jax.custom_jvp(losses)

    @function.defjvp
    def _(inputs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        values, gradients = losses_and_gradients(*inputs)
        return values, [functools.reduce(jnp.add, map(_slope, row, tangents)) for row in gradients]

    return function


@functools.partial(jax.checkpoint, prevent_cse=False)  # or the mask would be saved beside the gradient
def _slope(gradient: jax.Array, tangent: jax.Array) -> jax.Array:
    """Each sequence's inner product. Where the gradient is 0, as in padding, an infinite or NaN tangent is
    dropped. Transposed, the same selection keeps such an upstream gradient out of those places."""
    return jnp.sum(gradient * jnp.where(gradient == 0, 0, tangent), axis=range(1, gradient.ndim))


def shard_by_batch(arrays: Arrays, batch_rank: int = 1) -> Arrays:
    """Gives the arrays one type of sharding: over explicit mesh axes, the same split of the batch and of
    nothing else; under `shard_map`, the same varying axes. Automatic axes are left to XLA."""
    types = [jax.typeof(x) for x in arrays]
    varying = [each.manual_axis_type.varying for each in types]
    missing = [sorted(set().union(*varying) - axes, key=str) for axes in varying]
    arrays = [jax.lax.pcast(x, tuple(axes), to="varying") for x, axes in zip(arrays, missing, strict=True)]
    shardings = [each.sharding for each in types if any(each.sharding.spec)]
    if not shardings:
        return arrays
    leader = max(shardings, key=lambda sharding: sum(map(bool, sharding.spec[:batch_rank])))
    return [jax.reshard(x, _batch_part(leader, batch_rank)) for x in arrays]  # type: ignore[no-untyped-call]


def _batch_part(sharding: Any, batch_rank: int) -> Any:
    return sharding.update(spec=sharding.spec.update(partitions=sharding.spec[:batch_rank]))


def _result_type(model: Any, batch_rank: int, result: Result) -> Any:
    shape, dtype = result
    sharding = _batch_part(model.sharding, batch_rank)
    return model.update(
        shape=model.shape[:batch_rank] + shape, dtype=dtype, weak_type=False, sharding=sharding
    )


def _result_types(first: Any, *_: Any, results: Sequence[Result], batch_rank: int, **__: Any) -> list[Any]:
    return [_result_type(first, batch_rank, result) for result in results]


_compiled = jax.jit(_apply.bind, static_argnames=("operator", "results", "attributes", "batch_rank"))


def _run_eagerly(*inputs: jax.Array, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*inputs, **parameters)


def _add_batch_axis(
    inputs: Arrays, axes: Sequence[int | None], *, batch_rank: int, **parameters: Any
) -> tuple[Arrays, list[int]]:
    """`vmap`'s rule. The handler merges the batch axes, so XLA can still shard each of them."""
    size = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    stacked = [
        jax.lax.broadcast(x, (size,)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(inputs, axes, strict=True)
    ]
    outputs = _apply.bind(*shard_by_batch(stacked, batch_rank + 1), batch_rank=batch_rank + 1, **parameters)
    return outputs, [0] * len(outputs)


_dense: Callable[[Any], jax.Array] = ad.instantiate_zeros
"""A tangent as an array, where JAX may hold a symbolic zero."""


def _differentiate(
    inputs: Arrays, tangents: Arrays, *, operator: str, **parameters: Any
) -> tuple[Arrays, Arrays]:
    """The forward derivatives of CTC's derivatives. The losses get theirs from `with_saved_gradients`."""
    bind = functools.partial(_apply.bind, **parameters)
    if operator == "ctc_loss_and_grad":
        results = bind(*inputs, operator=operator)
        vector = _dense(tangents[0])
        return results, bind(*inputs, jnp.ones_like(results[0]), vector, operator="ctc_loss_hvp")
    if operator == "ctc_loss_hvp" and all(isinstance(tangent, ad.Zero) for tangent in tangents[:-1]):
        return bind(*inputs, operator=operator), bind(*inputs[:-1], tangents[-1], operator=operator)
    raise sw.ValueError(
        f"{operator}: sternway has no second derivatives of rnnt_loss, and no third of ctc_loss"
    )


def _transpose_hessian(cotangents: Sequence[Any], *inputs: Any, **parameters: Any) -> list[Any]:
    """`ctc_loss_hvp` is linear in its last input, the vector. The Hessian is symmetric, and the slope is an
    inner product with the gradient."""
    *fixed, _ = inputs
    of_slope, of_product = cotangents
    result = _apply.bind(*fixed, _dense(of_product), **parameters)[1]
    if not isinstance(of_slope, ad.Zero):
        result += _apply.bind(*fixed[:-1], of_slope, **parameters | {"operator": "ctc_loss_and_grad"})[1]
    return [None] * len(fixed) + [result]


def _refuse_platform(context: Any, *_: Any, operator: str, **__: Any) -> NoReturn:
    missing = [name for name in context.module_context.platforms if name not in _xla.PLATFORMS]
    raise sw.DeviceError(
        f"{operator}: JAX is compiling for {' and '.join(missing)}, "
        f"but this build of sternway serves only {' and '.join(_xla.PLATFORMS)}"
    )


def _lower(
    target: str, context: Any, *operands: Any, operator: str, attributes: Any, batch_rank: int, **_: Any
) -> Sequence[Any]:
    mesh = context.avals_in[0].sharding.mesh
    return _xla.call_on_shards(
        target,
        context,
        operands,
        batch_rank,
        operator=operator,
        attributes={name: np.array(x, np.int64) if isinstance(x, tuple) else x for name, x in attributes},
        batch_axes=batch_rank,
        manual_shards=math.prod(mesh.shape[axis] for axis in mesh.manual_axes),
    )


def _first_refusal(messages: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The index and the message of the first sequence that has one, repeated for each sequence."""
    *batch, _ = messages.shape
    count = math.prod(batch)
    index = jnp.arange(count, dtype=jnp.int32).reshape(batch)
    first = jnp.min(jnp.where(messages[..., 0] != 0, index, count), initial=np.iinfo(np.int32).max)
    message = jnp.max(jnp.where((index == first)[..., None], messages, 0), axis=range(len(batch)), initial=0)
    return jnp.full_like(messages[..., 0], first, jnp.int32), jnp.zeros_like(messages) + message


def _lower_for_cpu(context: Any, *operands: Any, batch_rank: int, **parameters: Any) -> Sequence[Any]:
    """Checks each sequence first, and hands the first refusal of the whole batch to every device.

    A device that failed alone would leave the others waiting in their next collective, until XLA ended the
    process. This way all fail together, and the filler with which XLA evens out shards fails nowhere. Under
    `shard_map` devices may take different branches and so cannot confer; there the handler gives NaN.
    """
    lower: Callable[..., Sequence[Any]] = functools.partial(_lower, batch_rank=batch_rank, **parameters)
    index_type = _result_type(context.avals_in[0], batch_rank, ((), np.int32))
    message_type = _result_type(context.avals_in[0], batch_rank, ((_MESSAGE_BYTES,), np.uint8))
    messages = lower(_xla.CHECK, context.replace(avals_out=[message_type]), *operands)
    refusal = mlir.lower_fun(_first_refusal)(
        context.replace(avals_in=[message_type], avals_out=[index_type, message_type]), *messages
    )
    all_types = [*context.avals_in, index_type, message_type]
    return lower(_xla.APPLY, context.replace(avals_in=all_types), *operands, *refusal)


_apply.def_abstract_eval(_result_types)
_apply.def_impl(_run_eagerly)
batching.primitive_batchers[_apply] = _add_batch_axis
ad.primitive_jvps[_apply] = _differentiate
ad.primitive_transposes[_apply] = _transpose_hessian
mlir.register_lowering(_apply, _refuse_platform)
mlir.register_lowering(_apply, _lower_for_cpu, platform="cpu")
if "cuda" in _xla.PLATFORMS:
    mlir.register_lowering(_apply, functools.partial(_lower, _xla.APPLY), platform="cuda")
