"""Calls to the extension's XLA handlers. All that depends on private parts of JAX or XLA is here."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
from jax._src.export import _export
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir

import sternway as sw
from sternway import _core

APPLY, CHECK = "sternway_apply", "sternway_check"
PLATFORMS = sorted({"cpu", "cuda"} & {kernel.backend for kernel in sw.kernels()})


def register_handlers() -> None:
    handlers = _core._xla_handlers()
    jax.ffi.register_ffi_target(APPLY, handlers["cpu"], "cpu")
    jax.ffi.register_ffi_target(CHECK, handlers["check"], "cpu")
    if "cuda" in PLATFORMS:
        jax.ffi.register_ffi_target(APPLY, handlers["cuda"], "CUDA")
    for target in (APPLY, CHECK):
        jax.ffi.register_ffi_target_as_batch_partitionable(target)
        # `jax.export` refuses a target unless its meaning is stable, and has no public way to say that it is.
        getattr(_export, "_CUSTOM_CALL_TARGETS_GUARANTEED_STABLE", set[str]()).add(target)


def _sharding_rule(context: Any, batch_rank: int) -> Any:
    """Tells Shardy, XLA's partitioner, that all arrays share their batch axes and need the others whole."""
    shapes = [aval.shape for aval in (*context.avals_in, *context.avals_out)]
    sizes = [*shapes[0][:batch_rank], *(size for shape in shapes for size in shape[batch_rank:])]
    whole = itertools.count(batch_rank)
    mappings = [
        sdy.TensorMappingAttr.get(
            [
                sdy.DimMappingAttr.get([axis if axis < batch_rank else next(whole)])
                for axis in range(len(shape))
            ]
        )
        for shape in shapes
    ]
    return sdy.OpShardingRuleAttr.get(
        factor_sizes=sizes,
        operand_mappings=mappings[: len(context.avals_in)],
        result_mappings=mappings[len(context.avals_in) :],
        need_replication_factors=list(range(batch_rank, len(sizes))),
        is_custom=True,
    )


def call_on_shards(
    target: str,
    context: Any,
    operands: Sequence[Any],
    batch_rank: int,
    **attributes: Any,
) -> Sequence[Any]:
    """Emits a call that each device makes on its own part of the first `batch_rank` axes.

    XLA splits it by the annotations alone, as the first operand is split, which must have a further axis.
    `custom_partitioning` would put the address of a Python callback
    into the program, which could then be neither exported nor cached.
    """
    annotations = {"mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)})}
    # The rule has no way to give a symbolic size.
    if not any(jax.export.is_symbolic_dim(size) for aval in context.avals_in for size in aval.shape):
        annotations["sdy.sharding_rule"] = _sharding_rule(context, batch_rank)
    lower = jax.ffi.ffi_lowering(target, extra_attributes=annotations)
    results: Sequence[Any] = lower(context, *operands, **attributes)
    return results
