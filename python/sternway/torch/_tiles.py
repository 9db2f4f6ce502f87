"""Cuts the nodes (b, t, u) of a batch into tiles, each of which is one call of the joiner."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

# Sequences share a tile only while at least this much of it is real nodes.
_LEAST_FILL = 0.8


class Tile(NamedTuple):
    """Indices into tensors whose leading axes are flattened. They have three axes, and broadcast."""

    frames: Tensor  # into [B, T]
    positions: Tensor  # into [B, U+1]
    nodes: Tensor  # into [B, T, U+1]


def _even_ranges(count: int, longest: int) -> list[range]:
    step = math.ceil(count / math.ceil(count / longest))
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


class Tiling:
    """The tiles of a batch that is padded to `shape`, each of at most `size` nodes.

    Args:
        frames, positions: Each sequence's T and U+1.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        frames: list[int],
        positions: list[int],
        size: int,
        device: torch.device,
    ) -> None:
        self.shape, self._size, self._device = shape, size, device
        # Similar sequences become neighbours. Each has its number, its frames and its positions.
        self._sequences = sorted(
            (each for each in zip(range(shape[0]), frames, positions, strict=True) if each[1] > 0),
            key=lambda each: each[:0:-1],
        )
        self._on_device = torch.tensor(self._sequences, device="cpu").to(device, non_blocking=True)

    def covering_all(self) -> Iterator[Tile]:
        """Rectangles of nodes, so that the joiner's work on one input alone is shared along a row or column.

        They are always the same. Padding in one takes the inputs of its sequence's last frame or position.
        """
        _, most_frames, most_positions = self.shape
        for group, frame_count, position_count in self._groups():
            numbers, frames, positions = self._on_device[group, :, None, None].unbind(1)
            whole = frame_count * position_count <= self._size
            width = position_count if whole else max(math.isqrt(self._size), self._size // frame_count)
            for columns in _even_ranges(position_count, width):
                u = torch.arange(columns.start, columns.stop, device=self._device)
                for rows in _even_ranges(frame_count, self._size // len(columns)):
                    t = torch.arange(rows.start, rows.stop, device=self._device)[:, None]
                    yield Tile(
                        frames=numbers * most_frames + torch.minimum(t, frames - 1),
                        positions=numbers * most_positions + torch.minimum(u, positions - 1),
                        nodes=(numbers * most_frames + t) * most_positions + u,
                    )

    def covering(self, nodes: Tensor) -> Iterator[Tile]:
        """Lists of just these nodes."""
        _, most_frames, most_positions = self.shape
        for start in range(0, len(nodes), self._size):
            part = nodes[start : start + self._size, None, None]
            frames = part // most_positions
            yield Tile(frames, frames // most_frames * most_positions + part % most_positions, part)

    def _groups(self) -> Iterator[tuple[slice, int, int]]:
        """Single sequences, or runs that fit one tile together, with their most frames and positions."""
        start = real = longest = widest = 0
        for index, (_, frames, positions) in enumerate(self._sequences):
            padded = (index + 1 - start) * max(longest, frames) * positions
            if index > start and padded > min(self._size, (real + frames * positions) / _LEAST_FILL):
                yield slice(start, index), longest, widest
                start, real, longest = index, 0, 0
            real, longest, widest = real + frames * positions, max(longest, frames), positions
        if self._sequences:
            yield slice(start, None), longest, widest
