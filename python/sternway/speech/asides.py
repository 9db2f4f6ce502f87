"""Finding what a transcript may hold besides speech: speaker labels, timestamps and stage directions.

These are only suspects. The audio decides whether they are said.
"""

import re
from dataclasses import dataclass

from sternway.speech.markup import BARE_TAG

CLOCK = r"\d{1,3}:\d\d(?::\d\d)?(?:[.,:;]\d{1,3})?"
RANGE = rf"{CLOCK}(?: ?(?:-+>?|\u2013|,) ?{CLOCK})?"
# A time in brackets, at the start of a line, with seconds, or set apart at the end of a line.
TIMESTAMP = re.compile(
    rf"[\[(<]{RANGE}[\])>]|^ {{0,8}}{RANGE}(?!\d)"
    rf"|(?<![\d:])\d{{1,2}}:\d\d:\d\d(?:[.,:;]\d{{1,3}})?|(?:(?<=\s\s)|(?<=\t)){CLOCK}(?=[ \t]{{0,8}}$)",
    re.MULTILINE,
)
# Brackets that touch a letter may be part of its word, as in "friend(s)" and "[T]he".
DIRECTION = re.compile(
    r"(?<!\w)\([^()]{1,200}\)(?!\w)|\[(?:\d|[^\[\]]{3,200})\]|(?<!\w)\[[^\[\]]{1,2}\](?!\w)|\{[^{}]{1,200}\}"
    rf"|(?!(?i:{BARE_TAG.pattern}))(?:<[^<>\s][^<>\n]{{2,200}}>|(?<!\S)<[^<>\n]{{1,200}}>(?!\w))"
    r"|(?<![\w*])\*[^\s*][^*\n]{0,200}\*(?![\w*])"
    r"|\uff08[^\uff08\uff09]{1,200}\uff09|【[^【】]{1,200}】"
)
NAME = r"[^\s:\uff1a\0!?,。\uff0c]{1,30}"
PROPER_NAME = rf"(?![a-z]){NAME}"
# A line of a name and a time, as meeting recorders put above each turn, or the "Q." and "A." of a hearing,
# with any line number.
TURN_HEADING = re.compile(
    rf"^ {{0,2}}(?:(?:{PROPER_NAME},? ){{0,4}}{PROPER_NAME}(?<![.…])"
    rf"[ \t]{{1,8}}[\[(]?{RANGE}[\])]?(?=[ \t]{{0,8}}$)|(?:\d\d?[ \t]+)?[QA](?:\.(?=[ \t])|(?=\t|  )))",
    re.MULTILINE,
)
# Up to five words and a colon, where a turn may start. \0 stands for an aside that is already found.
LABEL = re.compile(
    r"(?:^|(?<=[.!?…\0] )|(?<=[\0。\uff01\uff1f]))[ \t>*_\u2013—-]{0,8}"
    rf"(?:{PROPER_NAME}, (?![a-z]))?(?:{NAME} ){{0,4}}{NAME}(?: ?\0{{1,200}})? ?(?:\uff1a|:(?![\d/]))",
    re.MULTILINE,
)
# Punctuation that touches an aside belongs to it.
LEADING_MARKS = re.compile(r"[^\w\s\0]{0,8}\Z")
TRAILING_MARKS = re.compile(r"[^\w\s\0]{0,8}(?!\w)|")


@dataclass(frozen=True)
class Aside:
    """The characters [start, end) of a text. A `literal` one is said as it is spelled, or not at all."""

    start: int
    end: int
    literal: bool


def find_asides(text: str) -> list[Aside]:
    """In order, and without overlap."""
    found: list[Aside] = []

    def take(match: re.Match[str]) -> str:
        is_parenthesis = match[0].startswith(("(", "\uff08")) or (" " in match[0] and match[0][0] != "<")
        found.append(Aside(match.start(), match.end(), match.re is not DIRECTION or not is_parenthesis))
        return "\0" * len(match[0])

    rest = text
    for pattern in (TURN_HEADING, TIMESTAMP, DIRECTION, LABEL):
        rest = pattern.sub(take, rest)

    asides: list[Aside] = []
    reached = 0
    for aside in sorted(found, key=lambda aside: (aside.start, -aside.end)):
        if aside.start >= reached:
            window = max(reached, aside.start - 8)
            leading = LEADING_MARKS.search(rest, window, aside.start)
            trailing = TRAILING_MARKS.match(rest, aside.end)
            assert leading is not None
            assert trailing is not None
            # Marks between a word and the aside stay with the word.
            touches_word = leading.start() > 0 and not rest[leading.start() - 1].isspace()
            reached = trailing.end()
            asides.append(Aside(aside.start if touches_word else leading.start(), reached, aside.literal))
    return asides
