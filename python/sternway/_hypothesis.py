from typing import NamedTuple


class Hypothesis(NamedTuple):
    """A transcript, the log-probability of its paths that stayed in the beam, and each token's first frame."""

    tokens: list[int]
    score: float
    frames: list[int]
