"""The command's flags."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import sternway as sw
from sternway.speech import DEFAULT_MODEL
from sternway.speech.emissions_file import description_of
from sternway.speech.formats import TIMED_FORMATS
from sternway.speech.languages import standard_tag

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
AUDIO_HELP = "an audio or video file, - for standard input, or a folder of recordings"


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


def encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{name} is not the name of an encoding") from None
    return name


def language(code: str) -> str:
    if not standard_tag(code) and not re.match(r"[a-z]{3}[-_]", code):
        raise argparse.ArgumentTypeError(f"{code} is not a language code, such as de or deu")
    return code


def add_shared_flags(parser: Parser, formats: list[str]) -> None:
    parser.set_defaults(formats=formats)
    add = parser.add_argument_group("input").add_argument
    add("--channel", type=positive(int, 1024), metavar="N", help="hear only this channel, counted from 1")
    add(
        "--encoding", type=encoding, metavar="NAME", help="of the text and the vocabulary (default: detected)"
    )
    add(
        "--language",
        type=language,
        metavar="CODE",
        help="the language of a multilingual model, and in which numbers are said",
    )

    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        metavar="FILE",
        default="-",
        help="the file or folder to write (default: standard output)",
    )
    add(
        "-f",
        "--format",
        type=str.lower,
        choices=formats,
        help=f"default: the suffix of --output, or {formats[0]}",
    )
    add("--raw-times", action="store_true", help="give the frames of a word's tokens, without widening them")
    add("--overwrite", action="store_true", help="in a folder, also do the recordings that are done already")
    add("--plot", metavar="FILE.png", help="draw the words over the spectrogram, as PNG, SVG or PDF")
    add("--plot-range", nargs=2, type=float, metavar=("START", "END"), help="draw only these seconds")
    add("-q", "--quiet", action="store_true", help="show no progress bar and no warnings")

    add = parser.add_argument_group("model").add_argument
    add("--model", help=f"a Hugging Face CTC model, by name or folder (default: {DEFAULT_MODEL})")
    add("--model-device", help="where PyTorch runs the model, such as cuda (default: cpu)")
    add(
        "--save-emissions", metavar="FILE.npy", help="keep the model's output and vocabulary, for --emissions"
    )

    add = parser.add_argument_group(
        "saved emissions or another model's output, in place of --model"
    ).add_argument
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
        misplaced, rule = ["model", "model_device", "save_emissions"], "does not go with --emissions"
        is_saved = options.is_folder or os.path.exists(description_of(options.emissions))
        if options.vocabulary is None and not is_saved:
            parser.error("--emissions needs --vocabulary")
    for name in misplaced:
        if getattr(options, name) is not None:
            parser.error(f"--{name.replace('_', '-')} {rule}")
    if options.emissions is None and options.model is None:
        options.model = DEFAULT_MODEL


def check_folder_flags(parser: Parser, options: argparse.Namespace) -> None:
    if options.output == "-":
        parser.error("a folder of recordings needs --output FOLDER")
    if options.plot is not None:
        parser.error("--plot does not go with a folder of recordings")
    for name in filter(None, (options.text, options.emissions)):
        if not os.path.isdir(name):
            parser.error(f"{options.audio} is a folder, so {name} must be one too")
    options.format = options.format or options.formats[0]


def check_file_flags(parser: Parser, options: argparse.Namespace) -> None:
    if options.command == "align" and options.text is None:
        parser.error("TEXT is required, unless AUDIO is a folder")
    if options.save_emissions is not None and not options.save_emissions.endswith(".npy"):
        parser.error(f"--save-emissions {options.save_emissions} must end in .npy")
    if [options.audio, options.text, options.vocabulary, options.hotwords].count("-") > 1:
        parser.error("only one input can be standard input")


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
        has_rate = options.frame_rate is not None or os.path.exists(description_of(options.emissions))
        if options.format in TIMED_FORMATS and not has_rate:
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
    text_help = (
        "plain text, subtitles, Whisper's JSON, or - for standard input; for a folder, that of the texts"
    )
    # With nargs="?", a TEXT after a flag would be refused.
    align.add_argument("text", metavar="TEXT", help=f"{text_help} (default: the same)").required = False
    align.add_argument("--no-gaps", action="store_true", help="the text is complete: skip no speech")
    align.add_argument("--no-skips", action="store_true", help="all is said: skip only labels and directions")
    align.set_defaults(lm=None, hotwords=None)
    add_shared_flags(align, list(TIMED_FORMATS))

    transcribe = add_command("transcribe", "print what is said")
    transcribe.add_argument("audio", metavar="AUDIO", nargs="?", help=AUDIO_HELP)
    transcribe.add_argument(
        "--beam-width",
        type=positive(int, 10_000),
        metavar="N",
        help="search with a beam of N prefixes (default: greedy, or 100 with --lm or --hotwords)",
    )
    models = transcribe.add_mutually_exclusive_group()
    models.add_argument(
        "--lm", metavar="FILE", help="an n-gram model, as ARPA or KenLM's binary (default: the model's own)"
    )
    models.add_argument("--no-lm", action="store_true", help="do not use the model's own language model")
    transcribe.add_argument("--hotwords", metavar="FILE", help="phrases to favour, one a line")
    transcribe.set_defaults(text=None)
    add_shared_flags(transcribe, ["txt", *TIMED_FORMATS])

    add_command("info", "print the version, instruction set, threads, devices and kernels")

    options = parser.parse_args(argv)
    if options.command != "info":
        command = align if options.command == "align" else transcribe
        options.is_folder = options.audio not in (None, "-") and os.path.isdir(options.audio)
        (check_folder_flags if options.is_folder else check_file_flags)(command, options)
        check_model_flags(command, options)
        check_output_flags(command, options)
    return options
