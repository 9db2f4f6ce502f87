from typing import NamedTuple


class Hypothesis(NamedTuple):
    """A transcript, the log-probability of its paths that the beam kept, and each token's first frame."""

    tokens: list[int]
    score: float
    frames: list[int]


Hypothesis.__module__ = "sternway"  # the name that a pickle keeps
