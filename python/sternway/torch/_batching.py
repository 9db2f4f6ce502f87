"""Rules for `torch.vmap`.

A rule is `(operator, *arguments)`, where every tensor has the mapped axis first. It gives the result with
that axis first, or None to have the operator called once for each entry.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Rule = Callable[..., Tensor | None]

# Of a tensor with the mapped axis. Framing adds one more, and sternway allows eight.
_MOST_AXES = 7


def past_mapped_axis(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def shifting_axis(position: int) -> Rule:
    """For an operator that takes an axis as its argument at `position`."""

    def rule(operator: Callable[..., Tensor], *arguments: Any) -> Tensor | None:
        if arguments[0].dim() == 1:  # a 0-D value has no axis to shift
            return None
        return operator(
            *arguments[:position], past_mapped_axis(arguments[position]), *arguments[position + 1 :]
        )

    return rule


def merging_batches(
    operator: Callable[..., Tensor], arguments: Sequence[Any], axes: Sequence[int], result_axis: int
) -> Tensor | None:
    """Calls a loss, or a derivative of it, on one large batch. `axes` has the batch's axis in each tensor."""
    tensors, options = arguments[: len(axes)], arguments[len(axes) :]
    size = tensors[0].shape[0]
    if size == 0 or not any(option == "none" for option in options if isinstance(option, str)):
        return None  # the reduction would run over the mapped axis too
    merged = [x.movedim(0, axis).flatten(axis, axis + 1) for x, axis in zip(tensors, axes, strict=True)]
    result = operator(*merged, *options)
    parted: Tensor = result.unflatten(result_axis, (size, result.shape[result_axis] // size))  # type: ignore[no-untyped-call]
    return parted.movedim(result_axis, 0)


def call_mapped(
    operator: Callable[..., Any],
    rule: Rule | None,
    size: int,
    dims: Sequence[Any],
    tensors: Sequence[Tensor],
    options: Sequence[Any],
) -> Any:
    """The results for `size` entries, mapped axis first. `dims` has that axis in each tensor, or None."""
    stacked = [
        x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(tensors, dims, strict=False)
    ]
    if rule is not None and all(x.dim() <= _MOST_AXES for x in stacked):
        result = rule(operator, *stacked, *options)
        if result is not None:
            return result
    results = [operator(*[x[i] for x in stacked], *options) for i in range(size)]
    return (
        tuple(map(torch.stack, zip(*results, strict=True)))
        if results and type(results[0]) is tuple
        else torch.stack(results)
    )
