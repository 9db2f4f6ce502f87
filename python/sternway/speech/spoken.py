"""Deciding which words of a text are said, and in which of their readings."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import dropwhile, groupby

from sternway.speech.emissions import Emissions, Span
from sternway.speech.lattice import BARRIER, GAP, Entry, Step, best_path, count_states
from sternway.speech.passages import Passage, cut_at_anchors, cut_at_match
from sternway.speech.search import Placement
from sternway.speech.spelling import Spelling
from sternway.speech.transcript import POOR_CONFIDENCE
from sternway.speech.vocabulary import Run, runs_of
from sternway.speech.words import Written

# The spelling of each word that is said, by its index in the text.
Choices = dict[int, Spelling]

# In nats. A token that is forced on silence or on other speech costs 7 or more, and a misheard word about 2
# per token, so a skip costs something between. An aside is expected to be silent.
TOKEN_SKIP_COST = 3.5
ASIDE_TOKEN_SKIP_COST = 2.5
# For each end of a skip: within a sentence, and where a sentence, line or aside begins.
EDGE_COST, BREAK_EDGE_COST = 8.0, 4.0
# For saying a number in none of the known ways, and for an aside's unspelled word.
WILDCARD_COST, ASIDE_WILDCARD_COST = 13.0, 3.0
# For saying an aside of one token. At no cost, the label in "I: I think" would share the frames of the word.
LONE_TOKEN_COST = 3.0
CLEAR_CONFIDENCE = 0.8
# Up to so many words, with about as much speech in their place, are taken as misheard.
MOST_MISHEARD_WORDS = 4
# Frames times states of one search, which then takes under a second and about 50 MB.
MOST_CELLS = 20_000_000


def first_choices(words: Sequence[Written], readings: Sequence[list[Spelling]]) -> Choices:
    """Before listening: asides are silent, and a number is a wildcard."""
    return {at: readings[at][-1] for at, word in enumerate(words) if word.aside is None}


class Chooser:
    """`readings` lists the ways to say each word. Without `allow_skips`, only asides may be silent."""

    def __init__(
        self,
        emissions: Emissions,
        words: Sequence[Written],
        readings: Sequence[list[Spelling]],
        allow_skips: bool,
    ) -> None:
        self._emissions, self._words, self._readings = emissions, words, readings
        self._allow_skips = allow_skips
        self._is_voiced: list[bool] = emissions.vocabulary.is_voiced.tolist()
        self._heard = [run for run in runs_of(emissions.greedy) if self._is_voiced[run.token]]

    def choose(self, first: Choices, placement: Placement | None) -> Choices:
        """Corrects the `first` choices where their `placement`, if they have one, leaves doubt."""
        spans = dict(zip(first, placement.spans, strict=True)) if placement else {}
        confidences = {
            at: self._emissions.confidence(placement.path, *span)
            for at, span in spans.items()
            if placement and first[at]
        }
        order = list(first)
        before_gaps = {order[gap - 1] for gap in placement.gaps if gap} if placement else set()
        clear: list[Span | None] = [
            spans[at] if confidences.get(at, 0) > CLEAR_CONFIDENCE and at not in before_gaps else None
            for at in range(len(self._words))
        ]
        choices = dict(first)
        pending = cut_at_anchors(clear, len(self._emissions.scores))
        while pending:
            passage = pending.pop()
            if all(confidences.get(at, 0) >= POOR_CONFIDENCE for at in passage.words):
                continue
            entries = [self._entry(at) for at in passage.words]
            if count_states(entries) * len(passage.frames) > MOST_CELLS:
                pending += self._halves(passage, first)
                continue
            for at in passage.words:
                choices.pop(at, None)
            steps = best_path(self._emissions, passage.frames, entries, self._edge_cost(passage.words.stop))
            choices |= self._choices_on(steps, passage.words, first)
        # If nothing at all matches, this is the wrong text or model, which low confidences will show.
        return dict(sorted(choices.items())) or first

    def _heard_in(self, start: int, end: int) -> list[Run]:
        first = bisect_left(self._heard, start, key=lambda run: run.start)
        return self._heard[first : bisect_right(self._heard, end, key=lambda run: run.end)]

    def _halves(self, passage: Passage, first: Choices) -> list[Passage]:
        voiced = [[token for token in first.get(at) or () if self._is_voiced[token]] for at in passage.words]
        return cut_at_match(passage, voiced, self._heard_in(passage.frames.start, passage.frames.stop))

    def _edge_cost(self, at: int) -> float:
        if not self._allow_skips:
            return BARRIER
        if at in (0, len(self._words)):
            return BREAK_EDGE_COST
        before = self._words[at - 1]
        is_break = before.ends_sentence or before.ends_line or before.aside != self._words[at].aside
        return BREAK_EDGE_COST if is_break else EDGE_COST

    def _entry(self, at: int) -> Entry:
        aside, spellings = self._words[at].aside, self._readings[at]
        wildcard_cost = WILDCARD_COST if len(spellings) > 1 else ASIDE_WILDCARD_COST if aside else 0
        readings = [
            (list(dropwhile(lambda token: not self._is_voiced[token], tokens)), 0.0)
            if tokens
            else ([GAP], wildcard_cost)
            for tokens in spellings
        ]
        if aside:
            readings = [(tokens, cost or LONE_TOKEN_COST * (len(tokens) == 1)) for tokens, cost in readings]
        if None in spellings:
            # Neither is cheaper, or a list of numbers in a language that we lack would pass as a gap.
            skip_cost = 0 if aside else wildcard_cost
        else:
            shortest = min((len(tokens) for tokens, _ in readings), default=0)
            skip_cost = shortest * (ASIDE_TOKEN_SKIP_COST if aside else TOKEN_SKIP_COST)
        return Entry(readings, skip_cost, self._edge_cost(at), aside)

    def _choices_on(self, steps: Sequence[Step], words: range, first: Mapping[int, Spelling]) -> Choices:
        said = {words[step.arc.source]: step for step in steps if step.arc.reading >= 0}
        choices = {at: self._readings[at][step.arc.reading] for at, step in said.items()}
        # How many tokens are heard in the gap before each word.
        in_gaps = {
            words.start + step.arc.source: len(self._heard_in(step.start, step.end))
            for step in steps
            if step.arc.reading < 0 and step.arc.classes == [GAP]
        }

        def fate(at: int) -> str:
            return "skipped" if at not in said else "spelled" if choices[at] else "wildcard"

        for kind, run in [(kind, list(run)) for kind, run in groupby(words, fate)]:
            if kind == "wildcard" and self._allow_skips:
                # A wildcard matches silence too.
                if not any(self._heard_in(said[at].start, said[at].end) for at in run):
                    for at in run:
                        del choices[at]
            elif kind == "skipped":
                missed = {at: first[at] for at in run if at in first}
                written = sum(self._is_voiced[token] for tokens in missed.values() for token in tokens or ())
                instead = sum(in_gaps.get(at, 0) for at in range(run[0], run[-1] + 2))
                if len(missed) <= MOST_MISHEARD_WORDS and written / 2 < instead <= 3 * written + 4:
                    choices |= missed
        return choices
