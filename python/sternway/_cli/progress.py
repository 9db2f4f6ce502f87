"""Progress bars on standard error, when that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from sternway.speech.progress import Report, ignore


class Progress:
    def __init__(self, quiet: bool) -> None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.visible = on_terminal and not quiet and find_spec("rich") is not None
        self._bars: Any = None

    @contextmanager
    def step(self, name: str) -> Iterator[Report]:
        """Yields the function that takes the fraction done. Steps may nest, and a bar goes with its step."""
        if not self.visible:
            yield ignore
            return
        import rich.console
        import rich.progress

        with ExitStack() as cleanup:
            is_outermost = self._bars is None
            if is_outermost:
                console = rich.console.Console(stderr=True)
                bars = rich.progress.Progress(console=console, transient=True, redirect_stdout=False)
                self._bars = cleanup.enter_context(bars)
                cleanup.callback(setattr, self, "_bars", None)
            task = self._bars.add_task(name, total=None)
            if not is_outermost:
                cleanup.callback(self._bars.remove_task, task)
            yield lambda fraction: self._bars.update(task, total=1, completed=fraction)
