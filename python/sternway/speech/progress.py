"""How long steps tell their progress."""

from collections.abc import Callable

# Takes the fraction of the step that is done.
Report = Callable[[float], None]


def ignore(fraction: float) -> None:
    pass
