"""The words of a text, as they were written."""

import html
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from sternway.speech.asides import Aside, find_asides
from sternway.speech.characters import UNSPACED, is_spoken, may_break
from sternway.speech.errors import SpeechError, quoted
from sternway.speech.markup import BARE_TAG, LINE_BREAK

LONGEST_WORD = 10_000
# A longer run of a script without spaces is a sentence, and is timed character by character.
LONGEST_UNSPACED = 12
CLOSERS = r"""[\s"'”\u2019»)\]_*」』]*$"""
SENTENCE_END = re.compile(r"[.!?…。\uff01\uff1f؟।]" + CLOSERS)
CLAUSE_END = re.compile(r"[,;:—\u2013、\uff0c]" + CLOSERS)
HEADING_END = re.compile(r"(?:[:\uff1a]|:[\d.,]+)\W*$")
# How far from a word's end its last punctuation may stand.
TAIL_CHARACTERS = 16
# A name follows a title or an initial, so its full stop ends no sentence.
TITLE = re.compile(r"\W*(mr|mrs|ms|dr|prof|st|[a-hj-z])\.", re.IGNORECASE)
# Tags and signs that only style a word, as in HTML and Markdown.
STYLING = re.compile(rf"{BARE_TAG.pattern}|#{{2,}}|={{2,}}|^\+{{2,}}", re.IGNORECASE)
ENTITY = re.compile(r"&#?\w{1,8};")
BULLETS = ("#", "+", "=")


@dataclass(frozen=True)
class Written:
    """A word of the text. `shown` adds the marks that stand alone beside it, such as a dash.

    A `glued` word has no space before it. `cue` is the index of the subtitle that holds it.
    """

    text: str
    shown: str
    ends_line: bool = False
    ends_paragraph: bool = False
    glued: bool = False
    aside: Aside | None = None
    cue: int = 0

    @property
    def ends_sentence(self) -> bool:
        tail = self.shown[-TAIL_CHARACTERS:]
        return bool(SENTENCE_END.search(tail)) and not TITLE.fullmatch(tail)

    @property
    def is_heading(self) -> bool:
        """Whether it ends a speaker's label or a timestamp, which belong to the speech after them."""
        return self.aside is not None and bool(HEADING_END.search(self.shown[-TAIL_CHARACTERS:]))

    @property
    def ends_clause(self) -> bool:
        return bool(CLAUSE_END.search(self.shown[-TAIL_CHARACTERS:]))


@dataclass
class Draft:
    """A word that the marks after it may still be added to."""

    text: str
    parts: list[str]
    glued: bool
    aside: Aside | None
    ends: set[str] = field(default_factory=set)


def unescaped(text: str) -> str:
    """With HTML's entities resolved, but only those that end in a semicolon, so that R&D stays."""
    return ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def unstyled(word: str) -> str:
    return unescaped(STYLING.sub("", LINE_BREAK.sub(" ", word)))


def joined(words: Iterable[Written]) -> str:
    return "".join(word.shown if word.glued else f" {word.shown}" for word in words).removeprefix(" ")


def split_unspaced(part: str) -> list[str]:
    if len(part) <= LONGEST_UNSPACED or len(UNSPACED.findall(part)) <= LONGEST_UNSPACED:
        return [part]
    cuts = [at for at, pair in enumerate(pairwise(part), 1) if may_break(*pair)]
    return [part[start:end] for start, end in pairwise([0, *cuts, len(part)])]


def parts_by_line(text: str) -> Iterator[list[tuple[str, bool, Aside | None]]]:
    """What stands between white space and the edges of asides, whether it is glued, and its aside."""
    text = re.sub(r" {3,}", "  ", re.sub(r"\n\s*\n", "\n\n", text))
    asides = find_asides(text)
    edges = [edge for aside in asides for edge in (aside.start, aside.end)]
    start = 0
    for line in text.splitlines(keepends=True):
        end = start + len(line)
        first, stop = bisect_right(edges, start), bisect_right(edges, end)
        parts = []
        # The stretch before an odd edge lies in an aside.
        for edge, (low, high) in enumerate(pairwise([start, *edges[first:stop], end]), first):
            aside = asides[edge // 2] if edge % 2 else None
            glued = start < low < high and not (text[low - 1].isspace() or text[low].isspace())
            for part in text[low:high].split():
                for piece in split_unspaced(part):
                    parts.append((piece, glued, aside))
                    glued = True
                glued = False
        yield parts
        start = end


def split_words(text: str, cue: int = 0) -> list[Written]:
    drafts: list[Draft] = []
    for parts in parts_by_line(text):
        if drafts and not parts:
            drafts[-1].ends.add("paragraph")
        first = len(drafts)
        opening: list[str] = []
        for part, glued, aside in parts:
            if len(part) > LONGEST_WORD:
                raise SpeechError(f"the word {quoted(part)} is too long: the limit is {LONGEST_WORD} letters")
            spaced = part if glued else f" {part}"
            is_bullet = len(drafts) == first and part in BULLETS
            if any(map(is_spoken, unstyled(part))) and not is_bullet:
                drafts.append(Draft(part, [*opening, spaced], (opening or [spaced])[0][0] != " ", aside))
                opening = []
            elif opening or len(drafts) == first or unicodedata.category(part[0]) in ("Ps", "Pi"):
                opening.append(spaced)
            else:
                drafts[-1].parts.append(spaced)
        if drafts:
            # A line of marks alone is a rule or an ornament.
            drafts[-1].parts += opening if len(drafts) > first else []
            drafts[-1].ends.add("line")
    return [
        Written(
            d.text, "".join(d.parts).lstrip(), "line" in d.ends, "paragraph" in d.ends, d.glued, d.aside, cue
        )
        for d in drafts
    ]
