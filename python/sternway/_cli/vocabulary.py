"""A model's tokens, each reduced to the text that it stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SPACE = b" "
SPECIAL = re.compile(r"<.+>|\[.+\]")

# Byte-level BPE writes the printable bytes of Latin-1 as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
BYTE_OF |= {chr(256 + rank): byte for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


@dataclass(frozen=True)
class Heard:
    """A word on a path: the frames [start, end), and its tokens, a space before it included."""

    text: str
    tokens: tuple[int, ...]
    start: int
    end: int


def pieces_of(tokens: Sequence[str], delimiter: str) -> list[bytes]:
    """The UTF-8 text of each token. A space opens a word, and a special token has no text."""
    longer = [token for token in tokens if len(token) > 1]
    sentence_piece = any(token.startswith("▁") for token in tokens)
    byte_level = not sentence_piece and any(token.startswith("Ġ") for token in longer)
    word_piece = not sentence_piece and not byte_level and any(re.match("##[^#]", token) for token in longer)

    def piece(token: str) -> bytes:
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        if token.lower() == "<space>":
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


class Vocabulary:
    def __init__(self, tokens: Sequence[str], blank: int, delimiter: str = "|") -> None:
        self.blank = blank
        self.pieces = pieces_of([*tokens[:blank], "", *tokens[blank + 1 :]], delimiter)
        self.has_spaces = any(piece.startswith(SPACE) for piece in self.pieces)
        self.is_voiced = np.array([bool(piece.strip()) for piece in self.pieces])

    def words_on(self, path: NDArray[np.integer]) -> list[Heard]:
        """The words that a CTC path spells. In a vocabulary with no spaces, every token is a word."""
        edges = [*np.flatnonzero(np.diff(path, prepend=-1)).tolist(), len(path)]
        groups: list[list[tuple[int, int, int]]] = [[]]
        for token, start, end in zip(path[edges[:-1]].tolist(), edges, edges[1:], strict=False):
            piece = self.pieces[token]
            if piece[:1].isspace() or not self.has_spaces:
                groups.append([])
            if piece:
                groups[-1].append((token, start, end))

        words = []
        for group in groups:
            tokens = tuple(token for token, _, _ in group)
            text = "".join(b"".join(self.pieces[token] for token in tokens).decode(errors="replace").split())
            if text:
                voiced = [run for run in group if self.is_voiced[run[0]]]
                words.append(Heard(text, tokens, voiced[0][1], voiced[-1][2]))
        return words
