"""Where a label of an aligned target lies."""

from typing import NamedTuple


class TokenSpan(NamedTuple):
    """The frames from `start` up to but not including `end`, and their mean probability."""

    token: int
    start: int
    end: int
    score: float


TokenSpan.__module__ = "sternway"  # the name that a pickle keeps
