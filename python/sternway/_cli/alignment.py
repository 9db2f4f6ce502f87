"""From emissions and a text to the time of each word."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway._cli.emissions import Emissions
from sternway._cli.messages import Failure
from sternway._cli.progress import Report, ignore
from sternway._cli.spelling import Speller
from sternway._cli.text import Written
from sternway._cli.transcript import Transcript, Word
from sternway._cli.unspelled import estimate_unspelled
from sternway._cli.vocabulary import Heard

# Nats per frame below the best class. Less than a wildcard pays, so that a numeral keeps its own speech.
UNSPELLED_PENALTY = 0.25
# A gap moves by up to this many words to the end of a sentence, if that costs less than so many nats,
# which is less than one wrong letter does.
SHIFT_WORDS = 4
SHIFT_TOLERANCE = 4.0
# A longer remainder of a heard word is more likely another word that the model ran on into.
REMAINDER_SECONDS = 0.5


@dataclass
class Placement:
    """A run of words on a path. Gap i is a wildcard that took frames, just before word i of the text."""

    score: float
    path: NDArray[np.int64]
    spans: list[tuple[int, int]]
    gaps: set[int]


class Search:
    """Aligns any run of the text's words to any run of frames."""

    def __init__(self, emissions: Emissions, spellings: Sequence[list[int] | None], space: list[int]) -> None:
        self._scores = emissions.log_probs
        self._vocabulary = emissions.vocabulary
        classes = self._scores.shape[1]
        # An unspelled word is a wildcard that must take a frame: a class of its own, which matches anything.
        if None in spellings:
            self._scores = np.column_stack([self._scores, self._scores.max(axis=1) - UNSPELLED_PENALTY])
        self._spellings = [spelling or [*space, classes] for spelling in spellings]
        self._wildcard = classes + 1
        self._is_voiced = [*self._vocabulary.is_voiced.tolist(), True]
        # Some models close the last word with a space too. Left out, it would draw the last letter to it.
        greedy = emissions.log_probs.argmax(axis=1)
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


def shift_gaps_to_breaks(search: Search, whole: Placement, words: Sequence[Written]) -> None:
    """If the text goes on "He might" after a missing "He was", either "he" fits. Punctuation decides."""
    count = len(words)
    breaks = {0, count} | {at + 1 for at, word in enumerate(words) if word.ends_sentence or word.ends_line}
    for gap in sorted(whole.gaps - breaks):
        nearby = breaks.intersection(range(gap - SHIFT_WORDS, gap + SHIFT_WORDS + 1))
        for target in sorted(nearby, key=lambda at: (abs(at - gap), at)):
            # One word beyond either place holds the run's ends still.
            low, high = sorted((gap, target))
            run = range(max(low - 1, 0), min(high + 1, count))
            frames = range(
                whole.spans[run[0]][0] if low > 0 else 0,
                whole.spans[run[-1]][1] if high < count else len(whole.path),
            )
            gaps = whole.gaps.intersection(range(low, high + 1))
            kept, moved = search.place(run, frames, gaps), search.place(run, frames, gaps - {gap} | {target})
            if kept and moved and moved.score > kept.score - SHIFT_TOLERANCE:
                whole.path[frames.start : frames.stop] = moved.path
                whole.spans[run.start : run.stop] = moved.spans
                whole.gaps = whole.gaps - gaps | moved.gaps
                break


def reclaim_remainders(
    spans: list[tuple[int, int]], gaps: Collection[int], heard: Sequence[Heard], frame_rate: float
) -> None:
    """A gap takes the letters of MISTER that "Mr." lacks. This gives them back to the word."""

    def heard_across(edge: int) -> tuple[int, int]:
        at = bisect_right(heard, edge, key=lambda word: word.end)
        return (
            (heard[at].start, heard[at].end) if at < len(heard) and heard[at].start < edge else (edge, edge)
        )

    most = REMAINDER_SECONDS * frame_rate
    for gap in sorted(gaps):
        if gap > 0:
            start, end = spans[gap - 1]
            later = heard_across(end)[1]
            if later - end <= most and (gap == len(spans) or later <= spans[gap][0]):
                spans[gap - 1] = start, later
        if gap < len(spans):
            start, end = spans[gap]
            earlier = heard_across(start)[0]
            if start - earlier <= most and (gap == 0 or earlier >= spans[gap - 1][1]):
                spans[gap] = earlier, end


def align_words(
    emissions: Emissions, words: Sequence[Written], allow_gaps: bool, progress: Report = ignore
) -> Transcript:
    vocabulary, frames, count = emissions.vocabulary, len(emissions.log_probs), len(words)
    greedy = emissions.log_probs.argmax(axis=1)
    heard = vocabulary.words_on(greedy)
    speller = Speller(vocabulary, heard)
    spellings = [speller.spell(word.text) for word in words]

    search = Search(emissions, spellings, speller.space)
    if (needed := search.frames_needed()) > frames:
        raise Failure(
            f"the text is too long for the audio: it needs at least {needed} frames, "
            f"and {emissions.source} has {frames}"
        )
    whole = search.place(range(count), range(frames), range(count + 1) if allow_gaps else (), progress)
    if whole is None:
        raise Failure("the text cannot be aligned: the emissions give it probability 0")
    shift_gaps_to_breaks(search, whole, words)

    spelled = [spelling is not None for spelling in spellings]
    spans = estimate_unspelled(whole.spans, words, spelled, heard, emissions.frame_rate)
    reclaim_remainders(spans, whole.gaps, heard, emissions.frame_rate)
    timed = [
        Word(
            word, *emissions.seconds(*span), emissions.confidence(whole.path, *found) if known else 0.0, known
        )
        for word, span, found, known in zip(words, spans, whole.spans, spelled, strict=True)
    ]

    # An estimate may leave over some of the speech that its word took.
    beside_estimates = {at + side for at in range(count) if not spelled[at] for side in (0, 1)}
    gaps = []
    for gap in sorted(whole.gaps | beside_estimates if allow_gaps else ()):
        start, end = spans[gap - 1][1] if gap else 0, spans[gap][0] if gap < count else frames
        voiced = (start + np.flatnonzero(vocabulary.is_voiced[greedy[start:end]])).tolist()
        if voiced:
            gaps.append(emissions.seconds(voiced[0], voiced[-1] + 1))
    return Transcript(emissions.source, round(emissions.duration, 3), timed, gaps)
