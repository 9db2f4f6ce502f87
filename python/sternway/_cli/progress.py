"""Progress bars on standard error, when that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

Report = Callable[[float], None]


def ignore(fraction: float) -> None:
    pass


class Progress:
    def __init__(self, quiet: bool) -> None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.visible = on_terminal and not quiet and find_spec("rich") is not None

    @contextmanager
    def step(self, name: str) -> Iterator[Report]:
        """Yields the function that takes the fraction done. The bar goes when the step ends."""
        if not self.visible:
            yield ignore
            return
        import rich.console
        import rich.progress

        console = rich.console.Console(stderr=True)
        with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bars:
            task = bars.add_task(name, total=None)
            yield lambda fraction: bars.update(task, total=1, completed=fraction)
