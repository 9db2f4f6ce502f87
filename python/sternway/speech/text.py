"""A text to align: plain, subtitles, or a recogniser's JSON."""

import json
import re
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, takewhile

from sternway.speech.asides import Aside
from sternway.speech.errors import SpeechError
from sternway.speech.inputs import FileName, shown_name
from sternway.speech.subtitles import parse_subtitles
from sternway.speech.text_file import TERMINAL_COLOUR, read_file
from sternway.speech.words import Written, split_words

JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
# Where Whisper, whisper.cpp and transformers' pipeline list their segments.
SEGMENT_KEYS = ("segments", "transcription", "chunks")
# Six times as fast as people speak, and room for a heading.
MOST_LETTERS_PER_SECOND = 100
SPARE_LETTERS = 300


def whisper_lines(content: str, name: str) -> str:
    """A line for each segment."""
    try:
        result = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise SpeechError(f"{name} is not valid JSON: {error}") from error
    if isinstance(result, dict):
        result = next((result[key] for key in SEGMENT_KEYS if result.get(key)), [result])
    segments = result if isinstance(result, list) else [None]
    texts = [segment.get("text") if isinstance(segment, dict) else None for segment in segments]
    if not all(isinstance(text, str) for text in texts):
        raise SpeechError(f"{name} is JSON, but not Whisper's: it needs segments that each have a text")
    lines = "\n".join(str(text).strip() or "-" for text in texts)
    # JSON can hold NULs and halves of characters, which no output could.
    return TERMINAL_COLOUR.sub("", lines).replace("\0", "").encode(errors="replace").decode()


def lines_of(words: list[Written]) -> list[tuple[str, ...]]:
    ends = [at for at, word in enumerate(words, 1) if word.ends_line]
    return [tuple(word.text for word in words[start:end]) for start, end in pairwise([0, *ends])]


def with_repeats_aside(words: list[Written], earlier: list[Written]) -> list[Written]:
    """Rolling captions and layered styles show the lines of the cue before again, but they are said once."""
    count = sum(map(len, takewhile(set(lines_of(earlier)).__contains__, lines_of(words))))
    repeat = Aside(0, sum(len(word.shown) for word in words[:count]), literal=False)
    return [replace(word, aside=word.aside or repeat) for word in words[:count]] + words[count:]


class Text:
    """Plain text, the contents of a subtitle file, or Whisper's JSON. Messages call it `name`."""

    def __init__(self, content: str, name: str = "the text") -> None:
        self.name = name
        content = TERMINAL_COLOUR.sub("", content).replace("\r\n", "\n")
        is_json = JSON_START.match(content) or (name.lower().endswith(".json") and content.strip())
        self.subtitles = None if is_json else parse_subtitles(content, name)
        # By the index of the cue.
        self._passages = {0: whisper_lines(content, name) if is_json else content}
        if self.subtitles:
            self._passages = {cue: self.subtitles.plain_text(cue) for cue in self.subtitles.order()}

    @cached_property
    def least_seconds(self) -> float:
        """Audio that is shorter cannot hold the text, whatever the model."""
        letters = sum(sum(map(str.isalnum, passage)) for passage in self._passages.values())
        return (letters - SPARE_LETTERS) / MOST_LETTERS_PER_SECOND

    @cached_property
    def words(self) -> list[Written]:
        words: list[Written] = []
        earlier: list[Written] = []
        for cue, passage in self._passages.items():
            own = split_words(passage, cue)
            may_repeat = earlier and self.subtitles and self.subtitles.follows_at_once(cue, earlier[0].cue)
            words += with_repeats_aside(own, earlier) if may_repeat else own
            earlier = own
        return words


def read_text(file: FileName, *, encoding: str | None = None) -> Text:
    """The text in a file, or on standard input for -. By default the encoding is detected."""
    return Text(read_file(file, encoding), shown_name(file))
