"""Seeded CTC batches, and their answers from PyTorch in float64."""

import dataclasses

import numpy as np
import torch

# Relative to the largest expected value. The library bounds a float32 CTC gradient by 1e-5, and the
# half types add one rounding (doubled, for operators whose gradient reads a rounded output).
TOLERANCE = {"float64": 1e-10, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def assert_near(actual, expected, dtype="float32"):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    bound = TOLERANCE[dtype] * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, strict=True)


@dataclasses.dataclass
class Batch:
    logits: np.ndarray  # [T, B, V]
    targets: np.ndarray  # [B, L]
    input_lengths: np.ndarray
    target_lengths: np.ndarray
    blank: int = 0

    @property
    def labels(self):
        return self.targets, self.input_lengths, self.target_lengths

    @property
    def flat_targets(self):
        return self.targets[np.arange(self.targets.shape[1]) < self.target_lengths[:, None]]

    def answer(self, weights=1.0, reduction="none"):
        """The loss, 0 for a target that cannot fit, and the gradient of its weighted sum."""
        x = torch.tensor(self.logits.astype(np.float64), requires_grad=True)
        labels = map(torch.tensor, self.labels)
        loss = torch.nn.functional.ctc_loss(x.log_softmax(-1), *labels, self.blank, reduction, True)
        (loss * torch.tensor(weights)).sum().backward()
        return loss.detach().numpy(), x.grad.numpy()


def random_batch(frames=20, batch=4, classes=7, labels=5, *, seed=0, blank=0, dtype="float32"):
    """Every target fits. The first sequence has full length, and the others are padded."""
    rng = np.random.default_rng(seed)
    input_lengths = rng.integers(2 * labels, frames, batch)
    target_lengths = rng.integers(1, labels + 1, batch)
    input_lengths[0], target_lengths[0] = frames, labels
    targets = (blank + rng.integers(1, classes, (batch, labels))) % classes
    logits = rng.standard_normal((frames, batch, classes)).astype(dtype)
    return Batch(logits, targets.astype(np.int32), input_lengths, target_lengths, blank)


def batch_with_impossible_target():
    """Sequence 1 has more labels than frames."""
    batch = random_batch()
    batch.input_lengths[1], batch.target_lengths[1] = 2, 4
    return batch
