"""What the decoders return."""

from typing import NamedTuple


class Hypothesis(NamedTuple):
    """A transcript, the log-probability of its paths that the beam kept, and each token's first frame."""

    tokens: list[int]
    score: float
    frames: list[int]


class Word(NamedTuple):
    """A word, its frames [start, end), and the probability of its least certain token."""

    text: str
    start: int
    end: int
    confidence: float


class Transcript(NamedTuple):
    """`acoustic_score` is the text's log-probability; `score` adds the language model and hot words."""

    text: str
    words: list[Word]
    score: float
    acoustic_score: float


class StreamUpdate(NamedTuple):
    """The words that a chunk made final, and the best guess at those after them."""

    final: list[Word]
    pending: list[Word]


# The name that a pickle keeps.
Hypothesis.__module__ = Word.__module__ = Transcript.__module__ = StreamUpdate.__module__ = "sternway"
