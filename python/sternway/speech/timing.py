"""From the frames at which a model marks words to the times at which they are said.

A CTC model marks each token briefly, and often late, so its frames cover only the middle of a word.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sternway.speech.emissions import Emissions, Span
from sternway.speech.model import DEFAULT_MODEL
from sternway.speech.transcript import Token

Interval = tuple[float, float]


@dataclass(frozen=True)
class Rule:
    """In seconds. All marks move back by `lag`.

    Words at most `longest_join` apart then meet, and the earlier takes `share` of the time between them.
    Elsewhere a word starts `lead` earlier and ends `tail` later, which together are at most `longest_join`.
    """

    lag: float
    longest_join: float
    share: float
    lead: float
    tail: float


RAW = Rule(lag=0, longest_join=0, share=0.5, lead=0, tail=0)
# This assumes nothing about whether a model is early or late.
NEUTRAL = Rule(lag=0, longest_join=0.1, share=0.5, lead=0.05, tail=0.05)
# By bench/word_times.py.
FITTED = {DEFAULT_MODEL: Rule(lag=0.015, longest_join=0.25, share=0.5, lead=0, tail=0.11)}


def rule_for(emissions: Emissions, raw: bool) -> Rule:
    return RAW if raw else FITTED.get(emissions.model or "", NEUTRAL)


def seconds(frame: int, emissions: Emissions, rule: Rule) -> float:
    """The frame's time less the lag. The first frames move by less, to stay in the recording and in order."""
    time = frame / emissions.frame_rate
    return max(time - rule.lag, time / 2)


def intervals_of(spans: Sequence[Span], emissions: Emissions, rule: Rule) -> list[Interval]:
    """The times of spans that are in order, to the millisecond. They never overlap, and are never empty."""
    if not spans:
        return []
    marks = [(seconds(start, emissions, rule), seconds(end, emissions, rule)) for start, end in spans]
    edges = [marks[0][0] - rule.lead]
    for (_, end), (start, _) in pairwise(marks):
        if start - end <= rule.longest_join + 1e-9:
            edges += 2 * [end + rule.share * (start - end)]
        else:
            edges += [end + rule.tail, start - rule.lead]
    edges.append(marks[-1][1] + rule.tail)
    times = [round(min(max(edge, 0.0), emissions.duration), 3) for edge in edges]
    return list(zip(times[::2], times[1::2], strict=True))


def tokens_of(
    path: NDArray[np.integer], span: Span, word: Interval, emissions: Emissions, rule: Rule
) -> tuple[Token, ...]:
    """The tokens on the path in a word's frames. They divide the word's time: each lasts until the next."""
    units = emissions.vocabulary.units_on(path[span[0] : span[1]], span[0])
    edges = [word[0], *(round(seconds(unit.start, emissions, rule), 3) for unit in units[1:]), word[1]]
    return tuple(
        Token(unit.text, start, end, emissions.confidence(path, unit.start, unit.end))
        for unit, (start, end) in zip(units, pairwise(edges), strict=False)
    )
