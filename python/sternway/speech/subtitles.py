"""Subtitle files, read by pysubs2, and their markup in each format."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sternway.speech.errors import SpeechError, first_line, quoted, require
from sternway.speech.words import unescaped

# In the order in which they are tried. pysubs2's other formats look too much like plain transcripts.
KINDS = ("vtt", "ass", "ttml", "sami", "srt")
SUBSTATION = ("ass", "ssa")
# The line of times, and the lines of text up to a blank one.
VTT_CUE = re.compile(r"^([ \t]*[\d:.]+[ \t]*-->.*)((?:\n(?![ \t]*[\d:.]+[ \t]*-->).+)*)", re.MULTILINE)
VTT_INNER_TIME = re.compile(r"<((?:\d+:)?\d\d:\d\d\.\d{3})>")
# Logs such as whisper.cpp's have words on the line of times, where SubRip allows only a position.
TIMES_AND_WORDS = re.compile(r"\d:\d\d[.,]\d{1,3}\]?[ \t]+(?![XY][12]:|\w+:\S)[^\W\d]")
BROKEN_TIMES = re.compile(r"\d:\d.{0,12}-->|-->.{0,6}\d:\d")
# SubRip has no escapes, so only the tags that players know are markup.
SRT_TAG = re.compile(r"</?(?:[ibus]|font)(?: [^<>]{0,200})?>|\{\\[^{}]{0,200}\}", re.IGNORECASE)
VTT_TAG = re.compile(r"<rt>[^<]*</rt>|<[^<>\n]{0,200}>")
# The markup that all formats share.
STYLE_TAG = re.compile(r"<(/?)([ibu])>", re.IGNORECASE)


@dataclass(frozen=True)
class Subtitles:
    """A file of a `kind` such as srt: its `source` text, and pysubs2's `SSAFile` of it."""

    kind: str
    source: str
    file: Any

    def runs(self, index: int) -> list[str]:
        """A cue's plain text, with style tags such as <i> at the odd places of the list."""
        event = self.file[index]
        if self.kind not in ("srt", "vtt"):
            return self._substation_runs(event) if event.is_text else [""]
        text = event.text.replace("\\N", "\n")
        runs, reached = [""], 0
        for tag in (SRT_TAG if self.kind == "srt" else VTT_TAG).finditer(text):
            runs[-1] += text[reached : tag.start()]
            runs += [tag[0].lower(), ""] if STYLE_TAG.fullmatch(tag[0]) else []
            reached = tag.end()
        runs[-1] += text[reached:]
        # Many SubRip files are converted WebVTT, with its entities left in.
        return list(map(unescaped, runs))

    def _substation_runs(self, event: Any) -> list[str]:
        pysubs2 = require("pysubs2", "reading subtitles")
        style = self.file.styles.get(event.style, pysubs2.SSAStyle.DEFAULT_STYLE)
        runs = [""]
        for fragment, styled in pysubs2.formats.substation.parse_tags(event.text, style, self.file.styles):
            plain = pysubs2.SSAEvent(text=fragment).plaintext
            if plain and styled.italic:
                runs += ["<i>", plain, "</i>", ""]
            else:
                runs[-1] += plain
        return runs

    def plain_text(self, index: int) -> str:
        return "".join(self.runs(index)[::2])

    def order(self) -> list[int]:
        """The cues' indices by time. ASS files often group their lines by style instead."""
        return sorted(range(len(self.file)), key=lambda index: self.file[index].start)


def kind_of(text: str, name: str) -> str | None:
    formats = require("pysubs2", "reading text").formats
    guesses = (formats.get_format_class(kind).guess_format(text) for kind in KINDS)
    kind: str | None = next(filter(None, guesses), None)
    suffix = Path(name).suffix[1:].lower()
    if kind == "srt" and suffix != "srt" and TIMES_AND_WORDS.search(text):
        return None
    if kind is None and suffix in ("srt", "vtt", *SUBSTATION) and ("-->" in text or "\nDialogue:" in text):
        return suffix
    return kind


def parse_subtitles(text: str, name: str) -> Subtitles | None:
    """None if the text is not a subtitle file."""
    if (kind := kind_of(text, name)) is None:
        return None
    # pysubs2 takes all up to the next times as a cue's text, less a last line that is a number. So it gets
    # WebVTT without notes, names and inner times, and every cue with a number after it.
    readable, cues = text, VTT_CUE.findall(text) if kind == "vtt" else []
    if kind == "vtt":
        readable = "".join(f"{times}{VTT_INNER_TIME.sub('', lines)}\n\n0\n" for times, lines in cues)
    elif kind == "srt":
        readable += "\n\n0\n"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            file = require("pysubs2", "reading subtitles").SSAFile.from_string(
                readable, kind, keep_html_tags=True
            )
    except Exception as error:  # Its parsers raise whatever a damaged line leads to.
        raise SpeechError(f"{name} is not valid {kind.upper()}: {quoted(first_line(error))}") from error

    if kind in ("srt", "vtt"):
        stamp = require("pysubs2", "reading subtitles").formats.get_format_class(kind).TIMESTAMP
        for number, line in enumerate(text.split("\n"), 1):
            is_times = BROKEN_TIMES.search(line) or (kind == "vtt" and VTT_CUE.match(line))
            if is_times and len(stamp.findall(line)) != 2:
                raise SpeechError(f"line {number} of {name} has times that cannot be read: {quoted(line)}")
    if kind == "vtt" and len(file) != len(cues):
        raise SpeechError(f"{name} is not valid WebVTT: it has times in the text of a cue")
    return Subtitles(kind, text, file)
