"""Subtitle files, read by pysubs2, and their markup in each format."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sternway.speech.errors import SpeechError, first_line, quoted, require, warn
from sternway.speech.markup import ANY_TAG, LINE_BREAK
from sternway.speech.words import unescaped

# In the order in which they are tried. pysubs2's other formats look too much like plain transcripts.
KINDS = ("vtt", "ass", "ttml", "sami", "srt")
SUBSTATION = ("ass", "ssa")
# The line of times, and the lines of text up to a blank one.
VTT_CUE = re.compile(r"^([ \t]*[\d:.]+[ \t]*-->.*)((?:\n(?![ \t]*[\d:.]+[ \t]*-->).+)*)", re.MULTILINE)
VTT_INNER_TIME = re.compile(r"<((?:\d+:)?\d\d:\d\d\.\d{3})>")
SRT_TIME = r"\d{1,3}:\d{1,2}:\d{1,2}[.,]\d{1,9}"
# The two times of a SubRip or SBV cue, and whatever else follows them and the cue's position on that line.
SRT_TIMES = re.compile(
    rf"^(?:\d{{1,9}}[ \t])?[^\w\n]{{0,9}}(?P<times>{SRT_TIME}[^\d\n]{{1,12}}{SRT_TIME})[\])]?"
    r"(?:[ \t]+(?:[XY][12]|align|line|position|region|size|vertical):\S+)*(?P<rest>.*)",
    re.MULTILINE,
)
# A number that ends a cue's text, where the next cue has no number of its own.
SRT_LAST_NUMBER = re.compile(rf"(?<=\S)[ \t]{{0,9}}\n *\d+ *\n(?:[ \t]*\n){{1,9}}(?={SRT_TIME})")
FIRST_CUE_NUMBER = re.compile(r"(?:^|\n)[ \t]{0,9}\d{1,9}\Z")
# DFXP is TTML under the namespace of its drafts.
DFXP_NAMESPACE = re.compile(r"http://www\.w3\.org/2006/\d\d/ttaf1")
TTML_NAMESPACE = "http://www.w3.org/ns/ttml"
BROKEN_TIMES = re.compile(r"\d:\d.{0,12}-->|-->.{0,6}\d:\d")
# SubRip has no escapes, so other text in angle brackets is not markup.
SRT_TAG = re.compile(
    rf"{ANY_TAG.pattern}|</?(?:[ibus]|font) [^<>]{{0,200}}>|\{{\\[^{{}}]{{0,200}}\}}", re.IGNORECASE
)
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
        text = LINE_BREAK.sub("\n", event.text.replace("\\N", "\n"))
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

    def follows_at_once(self, index: int, earlier: int) -> bool:
        return bool(self.file[index].start <= self.file[earlier].end)

    def order(self) -> list[int]:
        """The cues' indices by time. ASS files often group their lines by style instead."""
        return sorted(range(len(self.file)), key=lambda index: self.file[index].start)


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def lines_with_two_times(text: str) -> Iterator[tuple[int, str]]:
    """With their numbers. pysubs2 takes each for the start of a SubRip cue, and drops all else on it."""
    stamp = require("pysubs2", "reading subtitles").time.TIMESTAMP
    return (
        (number, line) for number, line in enumerate(text.split("\n"), 1) if len(stamp.findall(line)) == 2
    )


def before_first_cue(text: str) -> tuple[str, bool]:
    """The text before a SubRip file's first cue, and whether that cue has a number."""
    first = SRT_TIMES.search(text)
    title, numbers = FIRST_CUE_NUMBER.subn("", text[: first.start() if first else 0].rstrip())
    return title.strip(), numbers > 0


def is_subrip(text: str) -> bool:
    """False for a transcript that has ranges of time among its words."""
    title, is_numbered = before_first_cue(text)
    cues = [SRT_TIMES.match(line) for _, line in lines_with_two_times(text)]
    stray_text = [title, *(cue["rest"] for cue in cues if cue)]
    return all(cues) and (is_numbered or not any(map(has_words, stray_text)))


def kind_of(text: str, name: str) -> str | None:
    formats = require("pysubs2", "reading text").formats
    guesses = (formats.get_format_class(kind).guess_format(text) for kind in KINDS)
    kind: str | None = next(filter(None, guesses), None)
    suffix = Path(name).suffix[1:].lower()
    if kind == "srt" and suffix != "srt" and not is_subrip(text):
        return None
    if kind is None and suffix in ("srt", "vtt", *SUBSTATION) and ("-->" in text or "\nDialogue:" in text):
        return suffix
    if kind is None and text.lstrip().startswith("<?xml"):
        raise SpeechError(f"{name} is XML, but not TTML; convert it to plain text or subtitles")
    return kind


def readable_srt(text: str, name: str) -> str:
    """The same cues, such that pysubs2 loses no word: times stand alone, and a number follows each cue."""
    for number, line in lines_with_two_times(text):
        if not SRT_TIMES.match(line):
            raise SpeechError(f"line {number} of {name} has two times among its words: {quoted(line)}")
    if has_words(title := before_first_cue(text)[0]):
        warn(f"{name} has text before its first cue, which is left out: {quoted(title)}")
    text = SRT_TIMES.sub(
        lambda cue: f"{cue['times']}\n{cue['rest'].strip()}" if has_words(cue["rest"]) else cue["times"], text
    )
    return SRT_LAST_NUMBER.sub(r"\g<0>0\n", text) + "\n\n0\n"


def parse_subtitles(text: str, name: str) -> Subtitles | None:
    """None if the text is not a subtitle file."""
    readable = DFXP_NAMESPACE.sub(TTML_NAMESPACE, text) if text.lstrip().startswith("<") else text
    if (kind := kind_of(readable, name)) is None:
        return None
    # pysubs2 takes all up to the next times as a cue's text, less a last line that is a number. So it gets
    # WebVTT without notes, names and inner times, and every cue with a number after it.
    cues = VTT_CUE.findall(text) if kind == "vtt" else []
    if kind == "vtt":
        readable = "".join(f"{times}{VTT_INNER_TIME.sub('', lines)}\n\n0\n" for times, lines in cues)
    elif kind == "srt":
        readable = readable_srt(text, name)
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
