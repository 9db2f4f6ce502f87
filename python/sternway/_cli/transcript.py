"""The result of either command. Times are in seconds, rounded to milliseconds."""

from dataclasses import dataclass, field

from sternway._cli.text import Written

# Right text scores above 0.9 with a good model, and unrelated text below 0.3.
POOR_CONFIDENCE = 0.5


@dataclass(frozen=True)
class Word:
    written: Written
    start: float
    end: float
    confidence: float
    spelled: bool = True

    @property
    def text(self) -> str:
        return self.written.text


@dataclass(frozen=True)
class Transcript:
    """Words are in order, never overlap, and are never empty. `gaps` hold speech that the text leaves out."""

    source: str
    duration: float
    words: list[Word]
    gaps: list[tuple[float, float]] = field(default_factory=list)
