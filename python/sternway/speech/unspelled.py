"""Times for words that the model cannot spell, from what it hears in their place."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

from sternway.speech.characters import is_spoken
from sternway.speech.emissions import Span
from sternway.speech.vocabulary import Heard
from sternway.speech.words import Written

# Room for a slow "seven hundred and", which one digit may stand for.
LONGEST_SECONDS_PER_CHARACTER = 1.2


def share_out(units: Sequence[Span], weights: Sequence[int]) -> list[Span]:
    """Gives each weight a run of at least one unit, in proportion."""
    cuts, total = [0], sum(weights)
    for done, reached in enumerate(accumulate(weights), 1):
        wanted = round(len(units) * reached / total)
        cuts.append(min(max(wanted, cuts[-1] + 1), len(units) - len(weights) + done))
    return [(units[first][0], units[stop - 1][1]) for first, stop in pairwise(cuts)]


def estimate_unspelled(
    spans: Sequence[Span],
    words: Sequence[Written],
    spelled: Sequence[bool],
    heard: Sequence[Heard],
    frame_rate: float,
) -> list[Span]:
    """The search tells where a run of unspelled words lies, but not how they divide it."""
    result = list(spans)
    for known, members in groupby(range(len(words)), spelled.__getitem__):
        if known:
            continue
        run = list(members)
        first, stop = run[0], run[-1] + 1
        start, end = spans[first][0], spans[stop - 1][1]
        low = bisect_right(heard, start, key=lambda word: word.end)
        high = bisect_left(heard, end, key=lambda word: word.start)
        units = [(max(word.start, start), min(word.end, end)) for word in heard[low:high]] or [(start, end)]

        # Speech that the text leaves out may adjoin the run, which then stays with its own sentence.
        weights = [sum(map(is_spoken, word.text)) for word in words[first:stop]]
        longest = LONGEST_SECONDS_PER_CHARACTER * sum(weights) * frame_rate
        if first == 0 or words[first - 1].ends_sentence or words[first - 1].ends_line:
            units = [unit for unit in units if units[-1][1] - unit[0] <= longest] or units[-1:]
        else:
            units = [unit for unit in units if unit[1] - units[0][0] <= longest] or units[:1]

        if len(units) < len(run):
            if units[-1][1] - units[0][0] >= len(run):
                start, end = units[0][0], units[-1][1]
            units = [(frame, frame + 1) for frame in range(start, end)]
        result[first:stop] = share_out(units, weights)
    return result
