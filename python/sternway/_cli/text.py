"""The words of a text, as they were written."""

import re
import unicodedata
from dataclasses import dataclass, replace

from sternway._cli.messages import Failure
from sternway._cli.text_file import read_text

# Besides digits and currency signs.
SPOKEN_SIGNS = frozenset("&%@#+=§°±÷‰\N{MULTIPLICATION SIGN}")
CLOSERS = r"""[\s"'”\u2019»)\]_*]*$"""
SENTENCE_END = re.compile(r"[.!?…。\uff01\uff1f؟।]" + CLOSERS)
CLAUSE_END = re.compile(r"[,;:—\u2013、\uff0c]" + CLOSERS)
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
