"""A model's tokens, each reduced to the text that it stands for."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sternway.speech.characters import UNSPACED, may_break

SPACE = b" "
SPACE_NAMES = frozenset({"<space>", "<sp>", "<spc>", "[space]"})
SPECIAL = re.compile(r"<.+>|\[.+\]")

# Byte-level BPE writes the printable bytes of Latin-1 as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
BYTE_OF |= {chr(256 + rank): byte for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


class Run(NamedTuple):
    token: int
    start: int
    end: int


@dataclass(frozen=True)
class Heard:
    """Text on a path: its tokens, a space before it included, and the frames [start, end).

    It is `glued` if no space comes before it.
    """

    text: str
    tokens: tuple[int, ...]
    start: int
    end: int
    glued: bool


def pieces_of(tokens: Sequence[str], delimiter: str) -> list[bytes]:
    """The UTF-8 text of each token. A space opens a word, and a special token has no text."""
    longer = [token for token in tokens if len(token) > 1]
    sentence_piece = any(token.startswith("▁") for token in tokens)
    byte_level = not sentence_piece and any(token.startswith("Ġ") for token in longer)
    word_piece = not sentence_piece and not byte_level and any(re.match("##[^#]", token) for token in longer)

    def piece(token: str) -> bytes:
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        if token.lower() in SPACE_NAMES:
            return SPACE
        if not token or SPECIAL.fullmatch(token):
            return b""
        if byte_level and set(token) <= BYTE_OF.keys():
            return bytes(BYTE_OF[character] for character in token)
        if sentence_piece:
            token = token.replace("▁", " ")
        elif word_piece:
            token = token[2:] if token.startswith("##") else f" {token}"
        elif token == delimiter:
            token = " "
        return token.encode(errors="replace")

    return [piece(token) for token in tokens]


def runs_of(path: NDArray[np.integer], offset: int = 0) -> list[Run]:
    """The stretches of equal classes on a path whose first frame is `offset`."""
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    edges = [*(starts + offset).tolist(), offset + len(path)]
    return [Run(*fields) for fields in zip(path[starts].tolist(), edges, edges[1:], strict=False)]


class Vocabulary:
    """`tokens` names each class. `delimiter` is the token between words in a vocabulary of letters."""

    def __init__(self, tokens: Sequence[str], blank: int, delimiter: str = "|") -> None:
        self.tokens, self.blank, self.delimiter = list(tokens), blank, delimiter
        self.pieces = pieces_of([*tokens[:blank], "", *tokens[blank + 1 :]], delimiter)
        self.has_spaces = any(piece.startswith(SPACE) for piece in self.pieces)
        self.is_voiced = np.array([bool(piece.strip()) for piece in self.pieces])

    def units_on(self, path: NDArray[np.integer], offset: int = 0) -> list[Heard]:
        """The letters or subwords on a CTC path. The bytes of one character make one unit."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        units, held, spaced = [], [], False
        for run in runs_of(path, offset):
            if not (piece := self.pieces[run.token]):
                continue
            held.append(run)
            spaced |= piece[:1].isspace()
            if text := "".join(decoder.decode(piece).split()):
                start = next((part.start for part in held if self.is_voiced[part.token]), run.start)
                # Of several spaces, the last opens the word.
                first = max(
                    (at for at, part in enumerate(held) if self.pieces[part.token][:1].isspace()), default=0
                )
                units.append(
                    Heard(text, tuple(part.token for part in held[first:]), start, run.end, not spaced)
                )
                held, spaced = [], False
        return units

    def words_on(self, path: NDArray[np.integer], offset: int = 0) -> list[Heard]:
        """The words on a CTC path. Where a script or the vocabulary has no spaces, each unit is a word."""
        groups: list[list[Heard]] = []
        for unit in self.units_on(path, offset):
            before, after = groups[-1][-1].text[-1] if groups else " ", unit.text[0]
            if not groups or not unit.glued or may_break(before, after):
                groups.append([unit])
            elif self.has_spaces or UNSPACED.match(before):
                groups[-1].append(unit)
            else:
                groups.append([replace(unit, glued=False)])
        return [
            Heard(
                "".join(unit.text for unit in group),
                tuple(token for unit in group for token in unit.tokens),
                group[0].start,
                group[-1].end,
                group[0].glued,
            )
            for group in groups
        ]
