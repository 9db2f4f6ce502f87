"""Grouping words into subtitles that can be read."""

import math
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from sternway.speech.transcript import Transcript, Word
from sternway.speech.words import joined

# The usual limits of broadcast subtitles.
LINE_COLUMNS = 42
LONGEST_SECONDS = 7.0
SHORTEST_SECONDS = 1.0
# Players drop a cue that has no length, and ASS counts in hundredths.
LEAST_SECONDS = 0.01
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
    # A speaker's label stays with what follows it, and a footnote's mark with its word.
    is_label = written.aside and not word.spoken and (written.is_heading or not written.ends_line)
    if is_label or (following.written.aside and following.written.glued):
        return -1
    by_text = max(1.5 * written.ends_sentence, 0.6 * written.ends_clause) + 0.3 * written.ends_line
    return by_text + min(2 * (following.start - word.end), 1.5)


def line_break(widths: Sequence[int], spaces: Sequence[bool], merits: Sequence[float]) -> int | None:
    """How many words go on the first line, or None if two lines cannot hold them. Widths include `spaces`."""
    total = sum(widths)
    if total - spaces[0] <= LINE_COLUMNS or len(widths) == 1:
        return len(widths)
    choices, first = [], 0
    for count, width in enumerate(widths[:-1], 1):
        first += width
        if max(first - spaces[0], total - first - spaces[count]) <= LINE_COLUMNS:
            choices.append((abs(total - 2 * first) / LINE_COLUMNS - merits[count - 1] / 2, count))
    return min(choices)[1] if choices else None


def make_cues(transcript: Transcript) -> list[Cue]:
    """The grouping of least cost: few cues, of even length, that end where the speaker or the text does."""
    words = transcript.words
    spaces = [not word.written.glued for word in words]
    widths = [columns(word.written.shown) + space for word, space in zip(words, spaces, strict=True)]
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
            part = slice(first, stop)
            if must_end or (count := line_break(widths[part], spaces[part], merits[part])) is None:
                break
            fullness = sum(widths[first:stop]) / (2 * LINE_COLUMNS)
            cost = 1 + fullness**2 + max(SHORTEST_SECONDS - seconds, 0) - merits[stop - 1]
            choice = min(choice, (best[first][0] + cost, first, first + count))
        best.append(choice)

    cues: list[Cue] = []
    stop = len(words)
    while stop:
        _, first, second = best[stop]
        lines = [
            joined(word.written for word in line)
            for line in (words[first:second], words[second:stop])
            if line
        ]
        said = [word for word in words[first:stop] if word.spoken] or [words[first]]
        cues.append(Cue(said[0].start, said[-1].end, lines))
        stop = first
    return held_for_reading(spread_silent(cues[::-1], transcript.duration), transcript.duration)


def spread_silent(cues: Sequence[Cue], duration: float) -> list[Cue]:
    """Cues that nobody says have no length. They share the pause that they stand in."""
    result: list[Cue] = []
    for is_silent, members in groupby(cues, lambda cue: cue.start == cue.end):
        run = list(members)
        if is_silent:
            start = result[-1].end if result else 0.0
            end = cues[after].start if (after := len(result) + len(run)) < len(cues) else duration
            step = min((end - start) / len(run), LONGEST_SECONDS)
            run = [Cue(start + at * step, start + (at + 1) * step, cue.lines) for at, cue in enumerate(run)]
        result += run
    return result


def held_for_reading(cues: Sequence[Cue], duration: float) -> list[Cue]:
    """Short cues stay up longer where there is room."""
    starts = sorted(cue.start for cue in cues)
    held = []
    for cue in cues:
        later = bisect_right(starts, cue.start)
        room = starts[later] if later < len(starts) else duration
        end = max(cue.end, min(cue.start + SHORTEST_SECONDS, room), cue.start + LEAST_SECONDS)
        held.append(Cue(round(cue.start, 3), round(end, 3), cue.lines))
    return held
