"""Logits, log-probabilities or probabilities from a .npy file, read a block at a time."""

import math
import os
from collections.abc import Iterator
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from sternway.speech.emissions import Scores, normalise, store
from sternway.speech.errors import SpeechError, file_errors

BLOCK_VALUES = 1 << 16
# How far rounding, down to bfloat16's, takes a probability or a frame's sum outside [0, 1].
ROUNDING = 0.01
# The probability of a class that was pruned away.
PRUNED = 1e-10


def blocks_of(table: Scores) -> Iterator[tuple[int, Scores]]:
    """Views of whole rows, each with the index of its first."""
    rows = max(BLOCK_VALUES // table.shape[1], 1)
    return ((first, table[first : first + rows]) for first in range(0, len(table), rows))


def read_table(file: BinaryIO, name: str) -> Scores:
    """[frames, classes + 1], with the last column unset. Raises ValueError for a damaged file."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    is_cut = os.path.isfile(name) and math.prod(shape) * dtype.itemsize > os.path.getsize(name)
    if dtype.hasobject or is_cut:
        raise ValueError
    axes = list(shape)
    if len(axes) == 3 and 1 in axes[:2]:
        axes.remove(1)
    if len(axes) != 2 or 0 in axes or dtype.kind != "f":
        raise SpeechError(
            f"{name} holds {dtype} of shape {list(shape)}, not floats of shape [frames, classes]"
        )

    table = np.empty((axes[0], axes[1] + 1), np.float32)
    # The lowest float64 often stands for log 0, and rightly becomes -inf.
    with np.errstate(over="ignore"):
        for _, block in blocks_of(table[:, :-1].T if by_column else table[:, :-1]):
            block[...] = np.frombuffer(file.read(block.size * dtype.itemsize), dtype).reshape(block.shape)
    return table


def probability_floor(values: Scores) -> float | None:
    """What zeros count as, if these are probabilities. Read as logits, they would give a wrong result."""
    if not (values.min() >= -ROUNDING and 0 < values.max() <= 1 + ROUNDING):
        return None
    sums = values.sum(axis=1)
    if sums.max() > 1 + ROUNDING:
        return None
    # Pruning and padding leave a frame's sum below 1, and their zeros do not mean "impossible".
    return 0 if sums.min() >= 1 - ROUNDING else PRUNED


def read_scores(name: str) -> Scores:
    """`Emissions.scores`"""
    with file_errors("read", name), open(name, "rb") as file:
        try:
            table = read_table(file, name)
        except (ValueError, EOFError, SyntaxError, TypeError, TokenError) as error:
            raise SpeechError(
                f"{name} is not a whole .npy file of numbers, as numpy.save writes it"
            ) from error
    floor = probability_floor(table[:, :-1])
    for first, rows in blocks_of(table):
        with np.errstate(divide="ignore"):
            logits = rows[:, :-1] if floor is None else np.log(np.maximum(rows[:, :-1], floor))
        store(normalise(logits, name, first), rows)
    return table
