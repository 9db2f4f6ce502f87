"""The most probable path of spelled words, unspelled words and gaps through the emissions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway.speech.emissions import Emissions, Span
from sternway.speech.progress import Report, ignore
from sternway.speech.spelling import Spelling


@dataclass
class Placement:
    """A run of words on a path. Gap i is a wildcard that took frames, just before word i of the text."""

    score: float
    path: NDArray[np.int64]
    spans: list[Span]
    gaps: set[int]


class Search:
    """Aligns any run of the text's words to any run of frames."""

    def __init__(self, emissions: Emissions, spellings: Sequence[Spelling], space: list[int]) -> None:
        self._scores = emissions.scores
        self._vocabulary = emissions.vocabulary
        # An unspelled word is a wildcard that must take a frame: a class of its own, which matches anything.
        self._spellings = [spelling or [*space, emissions.anything] for spelling in spellings]
        self._wildcard = emissions.anything + 1
        self._is_voiced = [*self._vocabulary.is_voiced.tolist(), True]
        # Some models close the last word with a space too. Left out, it would draw the last letter to it.
        greedy = emissions.greedy
        closes = greedy[greedy != self._vocabulary.blank][-1:].tolist() == space
        self._closing = space if closes and self.frames_needed() < len(greedy) else []

    def frames_needed(self) -> int:
        targets = self._targets(range(len(self._spellings)), ())[0]
        return len(targets) + sum(token == following for token, following in pairwise(targets))

    def place(
        self, words: range, frames: range, wildcards: Collection[int], progress: Report = ignore
    ) -> Placement | None:
        targets, word_ends, wildcard_at = self._targets(words, wildcards)
        if frames.stop == len(self._scores):
            targets += self._closing
        alignment = sw.ctc_align(
            self._scores[frames.start : frames.stop, None],
            np.array([targets], np.int64),
            blank=self._vocabulary.blank,
            wildcard=self._wildcard if wildcards else None,
            progress=progress,
        )
        spans = alignment.spans(0)
        if not spans:
            return None
        return Placement(
            float(np.asarray(alignment.scores)[0]),
            np.array(alignment.paths)[0],
            [
                (frames.start + spans[first].start, frames.start + spans[last].end)
                for first, last in word_ends
            ],
            {word for word, at in wildcard_at.items() if spans[at].end > spans[at].start},
        )

    def _targets(
        self, words: range, wildcards: Collection[int]
    ) -> tuple[list[int], list[tuple[int, int]], dict[int, int]]:
        """The labels, and the positions among them of each word's two ends and of each wildcard."""
        targets: list[int] = []
        word_ends, wildcard_at = [], {}
        for word in range(words.start, words.stop + 1):
            if word in wildcards:
                wildcard_at[word] = len(targets)
                targets.append(self._wildcard)
            if word in words:
                spelling = self._spellings[word]
                spaces = next(at for at, token in enumerate(spelling) if self._is_voiced[token])
                targets += spelling[spaces:] if word == words.start else spelling
                word_ends.append((len(targets) - len(spelling) + spaces, len(targets) - 1))
        return targets, word_ends, wildcard_at
