"""Text files, and the words in them."""

import json
import re
import sys
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

from sternway._cli.messages import Failure, file_errors

# Besides digits and currency signs.
SPOKEN_SIGNS = frozenset("&%@#+=§°±÷‰\N{MULTIPLICATION SIGN}")
CLOSERS = r"""[\s"'”\u2019»)\]_*]*$"""
SENTENCE_END = re.compile(r"[.!?…。\uff01\uff1f؟।]" + CLOSERS)
CLAUSE_END = re.compile(r"[,;:—\u2013、\uff0c]" + CLOSERS)
STRAY_BYTE = re.compile("[\udc80-\udcff]")
TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A name follows a title or an initial, so its full stop ends no sentence.
TITLE = re.compile(r"\W*(mr|mrs|ms|dr|prof|st|[a-hj-z])\.", re.IGNORECASE)


@dataclass(frozen=True)
class Written:
    """A word of the text. `shown` adds the marks that stand alone beside it, such as a dash."""

    text: str
    shown: str
    ends_line: bool = False
    ends_paragraph: bool = False

    @property
    def ends_sentence(self) -> bool:
        return bool(SENTENCE_END.search(self.shown)) and not TITLE.fullmatch(self.shown)

    @property
    def ends_clause(self) -> bool:
        return bool(CLAUSE_END.search(self.shown))


def is_spoken(character: str) -> bool:
    return character.isalnum() or character in SPOKEN_SIGNS or unicodedata.category(character) == "Sc"


def decode_mixed(data: bytes) -> str:
    """Windows-1252, or UTF-8 with some bytes of that in it, as in a file joined from both."""
    text = data.decode("utf-8", errors="surrogateescape")
    strays = STRAY_BYTE.findall(text)
    # A little Windows-1252 reads as UTF-8 by chance, such as a capital with an accent before a curly quote.
    if 2 * len(strays) >= sum(not character.isascii() for character in text):
        return data.decode("cp1252", errors="replace")
    return STRAY_BYTE.sub(lambda stray: bytes([ord(stray[0]) & 0xFF]).decode("cp1252", "replace"), text)


def read_text(name: str) -> str:
    """The contents of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with newlines as \\n."""
    with file_errors("read", name):
        data = sys.stdin.buffer.read() if name == "-" and sys.stdin else Path(name).read_bytes()
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = decode_mixed(data) if encoding in ("utf-8", "utf-8-sig") else "\0"
    if "\0" in text or text.startswith(("{\\rtf", "%PDF-")):
        raise Failure(f"{name} is not plain text in UTF-8, UTF-16 or Windows-1252")
    # Files that were joined have byte-order marks in the middle, and DOS ends a file with Ctrl-Z.
    return re.sub(r"\r*\n|\r", "\n", text).replace("\ufeff", "").rstrip("\x1a")


def split_words(text: str) -> list[Written]:
    words: list[Written] = []
    opening: list[str] = []
    for line in text.splitlines():
        if words and not line.strip():
            words[-1] = replace(words[-1], ends_paragraph=True)
        first = len(words)
        for part in line.split():
            if any(map(is_spoken, part)):
                words.append(Written(part, " ".join([*opening, part])))
                opening = []
            elif opening or len(words) == first or unicodedata.category(part[0]) in ("Ps", "Pi"):
                opening.append(part)
            else:
                words[-1] = replace(words[-1], shown=f"{words[-1].shown} {part}")
        if words:
            # A line of marks alone is a rule or an ornament.
            closing = opening if len(words) > first else []
            words[-1] = replace(words[-1], shown=" ".join([words[-1].shown, *closing]), ends_line=True)
        opening = []
    return words


def read_words(name: str) -> list[Written]:
    words = split_words(TERMINAL_COLOUR.sub("", read_text(name)))
    if not words:
        raise Failure(f"{'standard input' if name == '-' else name} holds no words")
    return words
