"""Cutting a text and its recording into passages, at points where the two clearly agree."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from sternway.speech.emissions import Span
from sternway.speech.vocabulary import Run

# So many clearly heard words stand on either side of a cut.
ANCHOR_WORDS = 3
# So many tokens in a row are not heard by chance.
MATCH_TOKENS = 8


class Passage(NamedTuple):
    words: range
    frames: range


def cut_at_anchors(spans: Sequence[Span | None], frames: int) -> list[Passage]:
    """`spans` has the frames of each word that was clearly heard, with no gap after it, and else None."""
    cuts, clear = [(0, 0)], 0
    for word, span in enumerate(spans):
        clear = clear + 1 if span else 0
        if clear >= 2 * ANCHOR_WORDS and (before := spans[word - ANCHOR_WORDS]):
            cuts.append((word - ANCHOR_WORDS + 1, before[1]))
    cuts.append((len(spans), frames))
    return [Passage(range(a[0], b[0]), range(a[1], b[1])) for a, b in pairwise(cuts)]


def ngrams(tokens: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return zip(*(tokens[first:] for first in range(MATCH_TOKENS)), strict=False)


def cut_at_match(passage: Passage, spellings: Sequence[list[int]], heard: Sequence[Run]) -> list[Passage]:
    """Two parts that meet within the longest stretch that is both written and heard, or else none.

    `spellings` are the voiced tokens of the passage's words, and `heard` those of its frames.
    """
    owners = [word for word, tokens in zip(passage.words, spellings, strict=True) for _ in tokens]
    written = list(ngrams([token for tokens in spellings for token in tokens]))
    matcher = SequenceMatcher(None, written, list(ngrams([run.token for run in heard])))
    in_text, in_speech, size = matcher.find_longest_match()
    word_starts = [at for at in range(1, size) if owners[in_text + at] != owners[in_text + at - 1]]
    if not word_starts:
        return []
    at = word_starts[len(word_starts) // 2]
    word, frame = owners[in_text + at], heard[in_speech + at].start
    return [
        Passage(range(passage.words.start, word), range(passage.frames.start, frame)),
        Passage(range(word, passage.words.stop), range(frame, passage.frames.stop)),
    ]
