"""From a word as people write it to a model's tokens."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from sternway.speech.characters import UNSPACED, is_spoken
from sternway.speech.numerals import say_numbers
from sternway.speech.vocabulary import SPACE, Heard, Vocabulary
from sternway.speech.words import Written, unstyled

# A word's tokens. None is a wildcard, which takes whatever is said in its place.
Spelling = list[int] | None

APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc\u2032\u00b4`", "'"))
# Latin letters that Unicode does not take apart.
PLAIN_LETTERS = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "ħ": "h", "\u0131": "i"}
)


def spoken_parts(word: str) -> list[str]:
    """The word without its punctuation, split where that stood: ill-disposed is said as two words."""
    kept = []
    for character in unicodedata.normalize("NFC", unstyled(word)).translate(APOSTROPHES):
        category = unicodedata.category(character)
        if is_spoken(character) or character == "'" or category in ("Mn", "Mc", "Lm"):
            kept.append(character)
        elif category not in ("Cf", "Me", "Lo") and character not in "[]()":
            kept.append(" ")
    return re.findall(r"[^ ']+(?:'[^ ']+)*", "".join(kept))


class Speller:
    """Subword vocabularies can spell a word in many ways, so the model's own way, in `heard`, comes first."""

    def __init__(self, vocabulary: Vocabulary, heard: Sequence[Heard]) -> None:
        pieces = vocabulary.pieces
        self._token_of = {piece: token for token, piece in reversed(list(enumerate(pieces))) if piece}
        self._longest = max(map(len, pieces))
        self._opening = SPACE if vocabulary.has_spaces else b""
        self._alphabet = set(b"".join(pieces).decode(errors="ignore"))
        # Before a word that has no tokens of its own.
        self.space = [self._token_of[SPACE]] if SPACE in self._token_of and self._is_by_letter(pieces) else []

        self._hears_spaces = any(not word.glued for word in heard[1:])
        said = "".join(word.text for word in heard)
        self._case = str.lower if said.islower() else str.upper if said.isupper() else str
        self._known: dict[str, Spelling] = {}
        for (text, tokens), _ in Counter((word.text, word.tokens) for word in heard).most_common():
            if pieces[tokens[0]].startswith(self._opening) and spoken_parts(text) == [text]:
                self._known.setdefault(text.lower(), list(tokens))

    def readings(self, word: Written, language: str, before: str) -> list[Spelling]:
        """Each way to say the word after the word `before`. A last None, the wildcard, allows yet others."""
        texts = (word.text, *say_numbers(word.text, language, before))
        spellings = [self.spell(text, word.glued) for text in texts]
        known = [list(tokens) for tokens in dict.fromkeys(tuple(each) for each in spellings if each)]
        is_sure = spellings[0] is not None and not any(map(str.isdecimal, word.text))
        is_literal = word.aside is not None and word.aside.literal
        return [*known] if is_sure or is_literal else [*known, None]

    def spell(self, word: str, glued: bool = False) -> Spelling:
        """The tokens, from the space before the word on, or None if the vocabulary cannot say it."""
        tokens: list[int] = []
        for part in spoken_parts(word):
            runs_on = UNSPACED.match(part) and ((glued and not tokens) or not self._hears_spaces)
            spelling = (runs_on and self._segment(self._letters(part))) or self._spell_word(part)
            if spelling is None:
                return None
            tokens += spelling
        return tokens or None

    def _spell_word(self, part: str) -> Spelling:
        key = part.lower()
        if key not in self._known:
            letters = self._letters(part)
            self._known[key] = self._segment(self._opening + letters) if letters else []
        return self._known[key]

    def _letters(self, part: str) -> bytes:
        return "".join(map(self._nearest, self._case(part))).encode()

    @staticmethod
    def _is_by_letter(pieces: Sequence[bytes]) -> bool:
        return not any(piece.startswith(SPACE) and piece.strip() for piece in pieces)

    def _nearest(self, character: str) -> str:
        """The character if the model has it; failing that in another case, and then without accents."""
        # A mark that is written on its own comes apart into a space and the mark.
        apart = unicodedata.normalize("NFKD", character).casefold().strip(" ")
        plain = "".join(part for part in apart if not unicodedata.combining(part)).translate(PLAIN_LETTERS)
        if small_capital := re.fullmatch(r"LATIN LETTER SMALL CAPITAL (\w)", unicodedata.name(character, "")):
            plain = small_capital[1].lower()
        forms = [character, character.lower(), character.upper()]
        # A raised letter is a footnote mark, and does not stand for the plain one.
        forms += [] if unicodedata.category(character) == "Lm" else [apart, plain, plain.upper()]
        for form in forms:
            if all(letter in self._alphabet or self._segment(letter.encode()) for letter in form):
                return form
        return character if is_spoken(character) else ""

    def _segment(self, text: bytes) -> list[int] | None:
        """The fewest tokens that join into `text`."""
        # From each position to the end: the number of tokens, and where the first of them stops.
        best = {len(text): (0, 0)}
        for start in reversed(range(len(text))):
            stops = range(min(start + self._longest, len(text)), start, -1)
            usable = [stop for stop in stops if stop in best and text[start:stop] in self._token_of]
            if usable:
                stop = min(usable, key=lambda stop: best[stop][0])
                best[start] = (best[stop][0] + 1, stop)
        if 0 not in best:
            return None
        tokens, start = [], 0
        while start < len(text):
            tokens.append(self._token_of[text[start : best[start][1]]])
            start = best[start][1]
        return tokens
