"""The command's flags."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import sternway as sw
from sternway._cli.formats import TIMED_FORMATS

DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
AUDIO_HELP = "a WAV, FLAC, OGG or MP3 file, at any rate, with any number of channels"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"sternway: error: {message} (see '{self.prog} --help')\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A subcommand refuses stray arguments itself, so that the error points to its own help."""
        options, strays = super().parse_known_args(args, namespace)
        if strays:
            self.error(f"unrecognized arguments: {' '.join(strays)}")
        return options, strays


def positive(kind: type[int] | type[float], most: int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if 0 < kind(text) <= most:
                return kind(text)
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"{text} is not a {noun} above 0 and at most {most}")

    return parse


def add_shared_flags(parser: Parser, formats: list[str]) -> None:
    parser.set_defaults(formats=formats)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", default="-", help="where to write (default: standard output)")
    add(
        "-f",
        "--format",
        type=str.lower,
        choices=formats,
        help=f"default: the suffix of --output, or {formats[0]}",
    )
    add("--plot", metavar="FILE.png", help="draw the words over the spectrogram, as PNG, SVG or PDF")
    add("--plot-range", nargs=2, type=float, metavar=("START", "END"), help="draw only these seconds")
    add("-q", "--quiet", action="store_true", help="show no progress bar and no warnings")

    add = parser.add_argument_group("model").add_argument
    add("--model", help=f"a Hugging Face CTC model, by name or folder (default: {DEFAULT_MODEL})")
    add("--model-device", help="where PyTorch runs the model, such as cuda (default: cpu)")

    add = parser.add_argument_group("another model's output, in place of --model").add_argument
    add(
        "--emissions",
        metavar="FILE.npy",
        help="logits, log-probabilities or probabilities, [frames, classes]",
    )
    add("--vocabulary", metavar="FILE", help="a Hugging Face vocab.json, or one token per line")
    add("--blank", type=int, metavar="INDEX", help="the blank's class, -1 for the last (default: by name)")
    add(
        "--frame-rate",
        type=positive(float, 1000),
        metavar="HZ",
        help="frames per second (default: from the audio's length)",
    )


def check_model_flags(parser: Parser, options: argparse.Namespace) -> None:
    if options.emissions is None:
        misplaced, rule = ["vocabulary", "blank", "frame_rate"], "needs --emissions"
    else:
        misplaced, rule = ["model", "model_device"], "does not go with --emissions"
        if options.vocabulary is None:
            parser.error("--emissions needs --vocabulary")
    for name in misplaced:
        if getattr(options, name) is not None:
            parser.error(f"--{name.replace('_', '-')} {rule}")
    if options.emissions is None and options.model is None:
        options.model = DEFAULT_MODEL


def check_output_flags(parser: Parser, options: argparse.Namespace) -> None:
    if options.format is None:
        options.format = Path(options.output).suffix[1:].lower() or options.formats[0]
        if options.format not in options.formats:
            parser.error(
                f"the suffix of {options.output} names no format; give --format {'|'.join(options.formats)}"
            )
    if options.plot is not None and Path(options.plot).suffix.lower() not in PLOT_SUFFIXES:
        parser.error(f"--plot {options.plot} must end in one of {', '.join(PLOT_SUFFIXES)}")
    if options.plot_range is not None:
        if options.plot is None:
            parser.error("--plot-range needs --plot")
        if not 0 <= options.plot_range[0] < options.plot_range[1]:
            parser.error("--plot-range needs 0 <= START < END")
    if options.audio is None:
        if options.emissions is None or options.plot is not None:
            parser.error("AUDIO is required")
        if options.format in TIMED_FORMATS and options.frame_rate is None:
            parser.error(f"the times of {options.format} need AUDIO or --frame-rate")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    # An abbreviation that works today would stand in the way of tomorrow's flags.
    parser = Parser(prog="sternway", description="Align and transcribe speech.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"sternway {sw.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str) -> Parser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    align = add_command("align", "give the time of each word of a text")
    align.add_argument("audio", metavar="AUDIO", help=AUDIO_HELP)
    align.add_argument("text", metavar="TEXT", help="a plain text file, or - for standard input")
    align.add_argument("--no-gaps", action="store_true", help="the text is complete: skip no speech")
    add_shared_flags(align, list(TIMED_FORMATS))

    transcribe = add_command("transcribe", "print what is said")
    transcribe.add_argument("audio", metavar="AUDIO", nargs="?", help=AUDIO_HELP)
    transcribe.add_argument(
        "--beam-width",
        type=positive(int, 10_000),
        metavar="N",
        help="search with a beam of N prefixes (default: greedy decoding)",
    )
    add_shared_flags(transcribe, ["txt", *TIMED_FORMATS])

    add_command("info", "print the version, instruction set, threads, devices and kernels")

    options = parser.parse_args(argv)
    if options.command != "info":
        command = align if options.command == "align" else transcribe
        check_model_flags(command, options)
        check_output_flags(command, options)
    return options
