"""Seeded RNN-T batches, and their answers from the float64 reference."""

import dataclasses
import runpy
from pathlib import Path

import numpy as np

import ctc_cases

_reference = runpy.run_path(str(Path(__file__).parents[1] / "python" / "transducer_reference.py"))


@dataclasses.dataclass
class Batch(ctc_cases.Batch):
    """Its logits are [B, T, U+1, V]."""

    @property
    def padding(self):
        """Which nodes, [B, T, U+1], lie outside their sequence's lattice."""
        frames, positions = np.indices(self.logits.shape[1:3])
        return (frames >= self.input_lengths[:, None, None]) | (
            positions > self.target_lengths[:, None, None]
        )

    def answer(self, weights=1.0, **options):
        """The losses, +inf where there is no path, and the gradient of their weighted sum."""
        losses, grad = np.zeros(len(self.logits)), np.zeros(self.logits.shape)
        for i, (target, frames, labels) in enumerate(zip(*self.labels, strict=True)):
            lattice = np.s_[i, :frames, : labels + 1]
            losses[i], grad[lattice] = _reference["loss_and_grad"](
                self.logits[lattice], target[:labels], blank=self.blank, **options
            )
        return losses, grad * np.reshape(weights, (-1, 1, 1, 1))


def random_batch(frames=9, classes=7, labels=5, *, seed=0, blank=0, dtype="float32"):
    """Four sequences: a full one, a padded one, one with an empty target, and one with a single frame."""
    rng = np.random.default_rng(seed)
    input_lengths = np.array([frames, frames - 3, frames - 1, 1], np.int32)
    target_lengths = np.array([labels, labels // 2, 0, labels], np.int32)
    targets = (blank + rng.integers(1, classes, (4, labels))) % classes
    logits = rng.standard_normal((4, frames, labels + 1, classes)).astype(dtype)
    return Batch(logits, targets.astype(np.int32), input_lengths, target_lengths, blank)


def batch_with_impossible_target(dtype="float32"):
    """The first label of sequence 1 is masked everywhere."""
    batch = random_batch(dtype=dtype)
    batch.logits[1, ..., batch.targets[1, 0]] = -np.inf
    return batch
