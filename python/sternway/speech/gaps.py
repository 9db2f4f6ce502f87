"""The edges of gaps, which hold speech that the text leaves out."""

from bisect import bisect_right
from collections.abc import Collection, Sequence

import numpy as np

from sternway.speech.emissions import Emissions, Span
from sternway.speech.search import Placement, Search
from sternway.speech.vocabulary import Heard
from sternway.speech.words import Written

# A gap moves by up to this many words to the end of a sentence, if that costs less than so many nats,
# which is less than one wrong letter does.
SHIFT_WORDS = 4
SHIFT_TOLERANCE = 4.0
# A longer remainder of a heard word is more likely another word that the model ran on into.
REMAINDER_SECONDS = 0.5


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
    spans: list[Span], gaps: Collection[int], heard: Sequence[Heard], frame_rate: float
) -> None:
    """A gap takes the letters of MISTER that "Mr." lacks. This gives them back to the word."""

    def heard_across(edge: int) -> Span:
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


def speech_between(spans: Sequence[Span], gaps: Collection[int], emissions: Emissions) -> list[Span]:
    """The frames from the first to the last token that is heard in each gap. Gap i is before word i."""
    found = []
    for gap in sorted(gaps):
        start, end = (
            spans[gap - 1][1] if gap else 0,
            spans[gap][0] if gap < len(spans) else len(emissions.scores),
        )
        voiced = (
            start + np.flatnonzero(emissions.vocabulary.is_voiced[emissions.greedy[start:end]])
        ).tolist()
        if voiced:
            found.append((voiced[0], voiced[-1] + 1))
    return found
