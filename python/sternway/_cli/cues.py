"""Grouping words into subtitles that can be read."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sternway._cli.transcript import Transcript, Word

# The usual limits of broadcast subtitles.
LINE_COLUMNS = 42
LONGEST_SECONDS = 7.0
SHORTEST_SECONDS = 1.0
# No cue stays up through a pause as long as this.
PAUSE_SECONDS = 1.5


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: list[str]


def columns(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(unicodedata.combining(character) > 0 for character in text)


def break_merit(word: Word, following: Word) -> float:
    """How natural a break after `word` is, in units of the cost of one more cue."""
    written = word.written
    by_text = max(1.5 * written.ends_sentence, 0.6 * written.ends_clause) + 0.3 * written.ends_line
    return by_text + min(2 * (following.start - word.end), 1.5)


def line_break(widths: Sequence[int], merits: Sequence[float]) -> int | None:
    """How many words go on the first line, or None if two lines cannot hold them. Widths count a space."""
    total = sum(widths)
    if total - 1 <= LINE_COLUMNS or len(widths) == 1:
        return len(widths)
    choices, first = [], 0
    for count, width in enumerate(widths[:-1], 1):
        first += width
        if max(first, total - first) - 1 <= LINE_COLUMNS:
            choices.append((abs(total - 2 * first) / LINE_COLUMNS - merits[count - 1] / 2, count))
    return min(choices)[1] if choices else None


def make_cues(transcript: Transcript) -> list[Cue]:
    """The grouping of least cost: few cues, of even length, that end where the speaker or the text does."""
    words = transcript.words
    widths = [columns(word.written.shown) + 1 for word in words]
    merits = [*(break_merit(*pair) for pair in pairwise(words)), 0]

    # For the first n words: the cost, and where the last cue and its second line start.
    best = [(0.0, 0, 0)]
    for stop in range(1, len(words) + 1):
        choice = (math.inf, 0, 0)
        for first in reversed(range(stop)):
            seconds = words[stop - 1].end - words[first].start
            must_end = first < stop - 1 and (
                words[first].written.ends_paragraph
                or words[first + 1].start - words[first].end >= PAUSE_SECONDS
                or seconds > LONGEST_SECONDS
            )
            if must_end or (count := line_break(widths[first:stop], merits[first:stop])) is None:
                break
            fullness = sum(widths[first:stop]) / (2 * LINE_COLUMNS)
            cost = 1 + fullness**2 + max(SHORTEST_SECONDS - seconds, 0) - merits[stop - 1]
            choice = min(choice, (best[first][0] + cost, first, first + count))
        best.append(choice)

    cues: list[Cue] = []
    stop = len(words)
    while stop:
        _, first, second = best[stop]
        lines = [words[first:second], words[second:stop]]
        start, next_start = words[first].start, cues[-1].start if cues else transcript.duration
        end = max(words[stop - 1].end, min(start + SHORTEST_SECONDS, next_start))
        cues.append(Cue(start, end, [" ".join(w.written.shown for w in line) for line in lines if line]))
        stop = first
    return cues[::-1]
