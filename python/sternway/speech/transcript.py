"""The result of aligning or transcribing. Times are in seconds, rounded to milliseconds."""

from dataclasses import dataclass, field

from sternway.speech.subtitles import Subtitles
from sternway.speech.words import Written, joined

# Right text scores above 0.9 with a good model, and unrelated text below 0.3.
POOR_CONFIDENCE = 0.5


@dataclass(frozen=True)
class Token:
    """A letter or subword, as the model writes it."""

    text: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Word:
    """One that is not `spelled` has estimated times. One that is not `spoken` has no length."""

    written: Written
    start: float
    end: float
    confidence: float
    spelled: bool = True
    spoken: bool = True
    tokens: tuple[Token, ...] = ()

    @property
    def text(self) -> str:
        return self.written.text

    def __repr__(self) -> str:
        return f"<Word {self.text!r} from {self.start} to {self.end}>"


@dataclass(frozen=True)
class Transcript:
    """Words are in order and never overlap. `gaps` hold speech that the text leaves out.

    `source` names the recording, and `subtitles` is the file that the words came from, if they did.
    """

    source: str
    duration: float
    words: list[Word]
    gaps: list[tuple[float, float]] = field(default_factory=list)
    subtitles: Subtitles | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The words on one line."""
        return joined(word.written for word in self.words)
