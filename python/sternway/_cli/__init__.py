"""The `sternway` command. Its flags and formats are public; these modules are not."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import sternway as sw
from sternway._cli.messages import describe, tell

# What a shell reports for a program that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    try:
        # These load NumPy, which takes long enough for a Ctrl-C to arrive.
        from sternway._cli import arguments, commands

        commands.run_command(arguments.parse_arguments(argv))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except (sw.Error, MemoryError) as error:
        tell(f"error: {describe(error)}")
        return 1
    return 0


def run() -> NoReturn:
    status = main()
    if status == INTERRUPTED and os.name == "posix":
        # Removes the copy of piped audio, since no exit handler runs after the signal.
        gc.collect()
        # A shell leaves its loop over files only if the signal itself ended the program.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(status)
