"""From emissions and a text to the time of each word."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from sternway.speech.emissions import Emissions
from sternway.speech.errors import SpeechError
from sternway.speech.gaps import reclaim_remainders, shift_gaps_to_breaks, speech_between
from sternway.speech.progress import Report
from sternway.speech.search import Placement, Search
from sternway.speech.spelling import Speller
from sternway.speech.spoken import Choices, Chooser, first_choices
from sternway.speech.timing import Rule, intervals_of, tokens_of
from sternway.speech.transcript import Transcript, Word
from sternway.speech.unspelled import estimate_unspelled
from sternway.speech.words import Written

# A text that needs this many times the frames is not that of the recording, even if part of it is unspoken.
MOST_EXCESS = 2


def check_fit(search: Search, emissions: Emissions, excess: int = 1) -> None:
    if (needed := search.frames_needed()) > excess * len(emissions.scores):
        raise SpeechError(
            f"the text is too long for the audio: it needs at least {needed} frames, "
            f"and {emissions.source} has {len(emissions.scores)}"
        )


def spoken_words(words: Sequence[Written], choices: Choices) -> list[Written]:
    """The words that are said. One before an unspoken word counts as the end of a line."""
    return [words[at] if at + 1 in choices else replace(words[at], ends_line=True) for at in choices]


def with_unspoken(words: Sequence[Written], timed: Mapping[int, Word]) -> list[Word]:
    """An unspoken word that opens a line or sentence stands at its start; any other, at the last end."""
    result: list[Word] = []
    for is_spoken, members in groupby(range(len(words)), timed.__contains__):
        run = list(members)
        if is_spoken:
            result += [timed[at] for at in run]
            continue
        following = timed.get(run[-1] + 1)
        later = following.start if following else result[-1].end if result else 0.0
        earlier = result[-1].end if result else later
        line_ends = [
            at
            for at in range(max(run[0] - 1, 0), run[-1] + 1)
            if (words[at].ends_line or words[at].ends_sentence) and not words[at].is_heading
        ]
        for at in run:
            time = later if line_ends and at > line_ends[-1] else earlier
            result.append(Word(words[at], time, time, 0.0, spoken=False))
    return result


def align_words(
    emissions: Emissions,
    words: Sequence[Written],
    *,
    language: str,
    allow_gaps: bool,
    allow_skips: bool,
    rule: Rule,
    progress: Report,
) -> Transcript:
    heard = emissions.vocabulary.words_on(emissions.greedy)
    speller = Speller(emissions.vocabulary, heard)
    readings = [
        speller.readings(word, language, words[at - 1].text if at else "") for at, word in enumerate(words)
    ]

    def search_for(choices: Choices) -> Search:
        return Search(emissions, list(choices.values()), speller.space)

    def place(search: Search, count: int, gaps: bool, done: float) -> Placement | None:
        """Each of the two placements is half of the work."""
        wildcards = range(count + 1) if gaps else ()
        frames = range(len(emissions.scores))
        return search.place(range(count), frames, wildcards, lambda fraction: progress(done + fraction / 2))

    # A first placement shows where the text is in doubt. If nothing changes there, it stands.
    first = first_choices(words, readings)
    search = search_for(first)
    check_fit(search, emissions, MOST_EXCESS if allow_skips else 1)
    whole = place(search, len(first), True, 0)
    choices = Chooser(emissions, words, readings, allow_skips).choose(first, whole)
    if whole is None or choices != first or not allow_gaps:
        search = search_for(choices)
        check_fit(search, emissions)
        whole = place(search, len(choices), allow_gaps or not choices, 0.5)
    if whole is None:
        raise SpeechError("the text cannot be aligned: the emissions give it probability 0")
    progress(1)

    said = spoken_words(words, choices)
    shift_gaps_to_breaks(search, whole, said)
    spelled = [spelling is not None for spelling in choices.values()]
    spans = estimate_unspelled(whole.spans, said, spelled, heard, emissions.frame_rate)
    reclaim_remainders(spans, whole.gaps, heard, emissions.frame_rate)
    # An estimate may leave over some of the speech that its word took.
    beside_estimates = {at + side for at, known in enumerate(spelled) if not known for side in (0, 1)}
    gaps = speech_between(spans, whole.gaps | beside_estimates if allow_gaps else (), emissions)

    # A word's edge depends on how near the next speech is, whether or not the text has it.
    speech = sorted(spans + gaps)
    times = dict(zip(speech, intervals_of(speech, emissions, rule), strict=True))
    timed = {}
    for at, span, found, known in zip(choices, spans, whole.spans, spelled, strict=True):
        confidence = emissions.confidence(whole.path, *found) if known else 0.0
        tokens = tokens_of(whole.path, found, times[span], emissions, rule) if known else ()
        timed[at] = Word(words[at], *times[span], confidence, spelled=known, tokens=tokens)
    duration = round(emissions.duration, 3)
    return Transcript(emissions.source, duration, with_unspoken(words, timed), [times[gap] for gap in gaps])
