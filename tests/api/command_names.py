"""The subcommands, flags, choices and defaults of the `sternway` command, read from its parser."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from unittest import mock


def command_names(_root: Path) -> set[str]:
    """Of the package that can be imported, since the parser has to be built."""
    from sternway._cli.arguments import DEFAULT_MODEL, parse_arguments

    intercept = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    )
    with intercept as parse, contextlib.suppress(SystemExit):
        parse_arguments([])
    return {
        *promises(parse.call_args.args[0], "sternway"),
        f"sternway --model: {DEFAULT_MODEL} by default",
    }


def promises(parser: argparse.ArgumentParser, command: str) -> Iterator[str]:
    positionals = [action for action in parser._actions if not action.option_strings]
    if formats := parser.get_default("formats"):
        yield f"{command} --format: {formats[0]} by default"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subcommand in action.choices.items():
                yield from promises(subcommand, f"{command} {name}")
            continue
        traits = {0: "no value", None: "one value", "?": "at most one value"}.get(
            action.nargs, f"{action.nargs} values"
        )
        if action.required:
            traits += ", required"
        if action.nargs != 0 and action.default is not None:
            traits += f", default {action.default}"
        for flag in action.option_strings:
            yield f"{command} {flag}: {traits}"
        if action in positionals:
            yield f"{command}: argument {positionals.index(action)} is {traits}"
        yield from (f"{command} {action.option_strings[-1]} {choice}" for choice in action.choices or ())
