"""A model's output for one recording."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway.speech.errors import SpeechError
from sternway.speech.vocabulary import Vocabulary

Scores = NDArray[np.float32]
# The frames [start, end).
Span = tuple[int, int]
# Nats per frame below the best class. Less than a gap pays, so that an unspelled word keeps its own speech.
UNSPELLED_PENALTY = 0.25


@dataclass(frozen=True, eq=False)
class Emissions:
    """What `Model.listen` and `load_emissions` give. Frame i starts at i / frame_rate seconds.

    `scores` is `log_probs` with one more column, the class `anything`, which unspelled words take. Keeping
    it there spares the search a copy of the table. `source` names the recording.
    """

    scores: Scores
    vocabulary: Vocabulary
    frame_rate: float
    duration: float
    source: str
    model: str | None = None
    language: str | None = None

    @property
    def log_probs(self) -> Scores:
        """[frames, classes]"""
        return self.scores[:, :-1]

    @property
    def anything(self) -> int:
        return len(self.vocabulary.tokens)

    @cached_property
    def greedy(self) -> NDArray[np.intp]:
        """The likeliest class of each frame."""
        return np.asarray(self.scores.argmax(axis=1))

    def confidence(self, path: NDArray[np.integer], start: int, end: int) -> float:
        """The mean probability of the path's tokens in these frames, without blanks and spaces."""
        frames = start + np.flatnonzero(self.vocabulary.is_voiced[path[start:end]])
        return round(float(np.exp(self.scores[frames, path[frames]]).mean()), 3) if len(frames) else 0.0


def frames_within(duration: float, frame_rate: float) -> int:
    """How many frames start early enough to last a millisecond, the unit of all output."""
    return max(math.floor((duration - 0.001) * frame_rate + 1e-6) + 1, 0)


def normalise(logits: NDArray[np.floating], source: str, first_frame: int = 0) -> Scores:
    log_probs = sw.log_softmax(np.ascontiguousarray(logits, np.float32)).numpy()
    broken = np.isnan(log_probs.max(axis=1))
    if broken.any():
        frame = first_frame + broken.argmax()
        raise SpeechError(f"frame {frame} of {source} holds NaN or +inf, or nothing but -inf")
    return log_probs


def store(log_probs: Scores, rows: Scores) -> None:
    """Fills rows of `Emissions.scores`."""
    rows[:, :-1] = log_probs
    rows[:, -1] = log_probs.max(axis=1) - UNSPELLED_PENALTY


def collect(blocks: Iterable[Scores]) -> Scores:
    """`Emissions.scores` from blocks of log-probabilities. It grows in place, so it is never held twice."""
    scores = np.empty((0, 0), np.float32)
    for block in blocks:
        done = len(scores)
        scores.resize((done + len(block), block.shape[1] + 1), refcheck=False)
        store(block, scores[done:])
    return scores
