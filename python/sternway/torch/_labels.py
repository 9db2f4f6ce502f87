"""Targets and lengths, from every form that PyTorch's losses take to one that the kernels do."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sternway.torch._bridge import BadTypeError

Lengths = Tensor | Sequence[int] | int

_INDEX_DTYPES = (torch.int64, torch.int32)
_OTHER_INTEGERS = (torch.int16, torch.int8, torch.uint8, torch.uint16, torch.uint32, torch.uint64)


def _reachable(values: Tensor, scores: Tensor) -> Tensor:
    return values if values.is_cpu or values.device == scores.device else values.to(scores.device)


def as_targets(targets: Any, scores: Tensor) -> Tensor:
    if not isinstance(targets, Tensor):
        targets = torch.tensor(targets, device="cpu")
    if targets.dtype not in _INDEX_DTYPES:
        targets = targets.long()  # PyTorch takes floating labels too
    return _reachable(targets, scores)


def as_lengths(op: str, name: str, lengths: Any, scores: Tensor) -> Tensor:
    if not isinstance(lengths, Tensor):
        try:
            # PyTorch takes any mixture of things with `__index__`, which `torch.tensor` does not.
            if isinstance(lengths, (list, tuple)) and not torch.compiler.is_compiling():
                lengths = [n if type(n) in (int, torch.SymInt) else operator.index(n) for n in lengths]
            lengths = torch.tensor(lengths, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise BadTypeError(f"{op}: {name} must be a tensor or a sequence of ints: {error}") from None
    if lengths.dtype in _OTHER_INTEGERS:
        lengths = lengths.long()
    return _reachable(lengths if lengths.dim() == 1 else lengths.reshape(-1), scores)
