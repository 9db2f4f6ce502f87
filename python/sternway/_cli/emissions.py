"""A model's output for one recording."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway._cli.messages import Failure
from sternway._cli.vocabulary import Vocabulary

Scores = NDArray[np.float32]
# The frames [start, end).
Span = tuple[int, int]


@dataclass(frozen=True)
class Emissions:
    """`log_probs` is [frames, classes], and frame i starts at i / frame_rate seconds."""

    log_probs: Scores
    vocabulary: Vocabulary
    frame_rate: float
    duration: float
    source: str

    def seconds(self, start: int, end: int) -> tuple[float, float]:
        return round(start / self.frame_rate, 3), round(min(end / self.frame_rate, self.duration), 3)

    def confidence(self, path: NDArray[np.integer], start: int, end: int) -> float:
        """The mean probability of the path's tokens in these frames, without blanks and spaces."""
        frames = start + np.flatnonzero(self.vocabulary.is_voiced[path[start:end]])
        return round(float(np.exp(self.log_probs[frames, path[frames]]).mean()), 3)


def frames_within(duration: float, frame_rate: float) -> int:
    """How many frames start early enough to last a millisecond, the unit of all output."""
    return max(math.floor((duration - 0.001) * frame_rate + 1e-6) + 1, 0)


def normalise(scores: NDArray[np.floating], source: str) -> Scores:
    # The lowest float64 often stands for log 0, and rightly becomes -inf.
    with np.errstate(over="ignore"):
        log_probs = sw.log_softmax(np.ascontiguousarray(scores, np.float32)).numpy()
    broken = np.isnan(log_probs.max(axis=1))
    if broken.any():
        raise Failure(f"frame {broken.argmax()} of {source} holds NaN or +inf, or nothing but -inf")
    return log_probs
