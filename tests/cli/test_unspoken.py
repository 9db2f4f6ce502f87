"""Text that nobody says stays in the output, and moves no word that is said."""

import itertools

import numpy as np
import pytest
import srt

from recordings import LETTERS
from sternway.speech import Emissions, spoken
from sternway.speech.emissions import collect
from sternway.speech.lattice import GAP_COST, GAP_FRAME_COST, Entry, best_path
from sternway.speech.vocabulary import Vocabulary

SAID = "___THE|DOSE|IS|LOW|_____WE|CAN|RAISE|IT___"
TEXT = "{}The dose is{} low.{}\n{}We can raise it.{}"


def text_with(extra, place):
    return TEXT.format(*(extra if at == place else "" for at in range(5)))


def spoken_times(result):
    return [(word["start"], word["end"]) for word in result.json()["words"] if word["spoken"]]


@pytest.mark.parametrize("flags", [(), ("--no-gaps",), ("--no-skips",)])
@pytest.mark.parametrize(
    ("extra", "place"),
    [
        *itertools.product(["DOCTOR SMITH: ", "W: ", ">> Dr. Lee:", "**Ann:** ", "ANN (V.O.): "], [0, 3]),
        *itertools.product(["[00:01:02] Speaker 1: ", "0:03 ", "[00:01.50]"], [0, 3]),
        *itertools.product(
            [" [laughs]", " (sighs deeply)", " *coughs*", " <unk>", "[1]", " [笑]"], [1, 2, 4]
        ),
        *itertools.product(
            ["Speaker 2  0:04  \n", "Lee, Ann 0:03\n", "Lee, Ann: ", "Q. ", "12  A. ", "A\t"], [0, 3]
        ),
        *itertools.product(['<span style="color: red">', "<v Ann Lee>", "<laughs>"], [0, 3]),
        # Two times on a line do not make a text a subtitle file.
        ("[00:00:00.000 --> 00:00:02.000]  ", 0),
        ("[00:00:00.000 --> 00:00:02.000] (speaker 0) ", 0),
        ("Ann [00:00:00.00 - 00:00:03.00]\n", 0),
        ("00:00:00,200 --> 00:00:02,300 [Speaker 0]\n", 0),
        (" [crosstalk 00:00:08.5 - 00:00:09.5]", 2),
        ("[00:00:08.500-00:00:10.000]\n", 3),
    ],
)
def test_labels_times_and_directions(align, extra, place, flags):
    result = align(SAID, text_with(extra, place), *flags)
    assert spoken_times(result) == spoken_times(align(SAID, text_with("", place)))
    assert all(word["start"] == word["end"] for word in result.json()["words"] if not word["spoken"])
    assert (result.err, result.json()["gaps"]) == ("", [])
    cues = srt.parse(align(SAID, text_with(extra, place), "-f", "srt").out)
    assert (
        " ".join(cue.content for cue in cues).replace("\u2060", "").split() == text_with(extra, place).split()
    )


@pytest.mark.parametrize(
    ("extra", "place"),
    [
        ("Chapter one\n", 0),
        (" really very", 1),
        ("\nNobody says this line.", 2),
        ("1 2 3 ", 3),
        ("\nWe can stop.", 4),
        ("\n\nMore text than there is room for in the audio.", 4),
        ("\n終わり", 4),
    ],
)
def test_other_words_are_skipped_and_named(align, extra, place):
    result = align(SAID, text_with(extra, place))
    assert spoken_times(result) == spoken_times(align(SAID, text_with("", place)))
    assert [word["word"] for word in result.json()["words"] if not word["spoken"]] == extra.split()
    assert f"take no time: {extra.split()[0]}" in result.err
    edges = [time for _, start, end in result.times() for time in (start, end)]
    assert edges == sorted(edges)


@pytest.mark.parametrize("label", ["ANN: ", "ANN:\n", "0:07\n", "[laughs] "])
def test_a_label_comes_up_with_its_speech(align, label):
    said = "_GO|ON|" + "_" * 30 + "NOW_"
    cues = srt.parse(align(said, f"Go on.\n{label}Now.", "-f", "srt").out)
    expected = [(0.1, "Go on."), (3.7, f"{label.strip()} Now.")]
    assert [(cue.start.total_seconds(), cue.content) for cue in cues] == expected


def test_a_label_of_one_letter_does_not_share_the_next_word(align):
    assert spoken_times(align("_GO|____III|SAID_", "Go.\nI: I said")) == [(0.1, 0.3), (0.8, 1.1), (1.2, 1.6)]
    assert spoken_times(align("_GO|____III|SAID_", "Go.\n(I) said")) == [(0.1, 0.3), (0.8, 1.1), (1.2, 1.6)]


def test_no_skips(align):
    assert len(spoken_times(align(SAID, text_with(" very", 1), "--no-skips"))) == 9


@pytest.mark.parametrize(
    "text",
    [
        "The dose (is low). We can raise it.",
        "The dose is: low. [We can] raise *it*.",
        "[T]he dose is low. We can raise (it)",
    ],
)
def test_what_only_looks_like_an_aside_is_aligned(align, text):
    assert spoken_times(align(SAID, text)) == spoken_times(align(SAID, text_with("", 0)))


@pytest.mark.parametrize("extra", ["[laughs] ", "[00:12] ", "ANN: "])
def test_an_aside_takes_none_of_the_speech_that_the_text_omits(align, extra):
    result = align(SAID, f"{extra}We can raise it.")
    assert spoken_times(result)[0] == (2.4, 2.6)
    assert result.json()["gaps"] == [{"start": 0.3, "end": 1.8}]


def test_a_misheard_word_is_not_skipped(align):
    assert len(spoken_times(align("_TEN|POUNDS|OF|IT_", "ten lbs of it"))) == 4


def test_a_passage_too_large_for_one_search_is_divided(align, monkeypatch):
    words = ["".join(letters) for letters in itertools.permutations("ABCD")]
    said, text = "_" + "|".join(words) + "_", " ".join(words)
    expected = spoken_times(align(said, text))
    monkeypatch.setattr(spoken, "MOST_CELLS", 10_000)
    assert spoken_times(align(said, "hijk lmno " * 8 + "\n" + text)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_the_best_of_all_choices(seed):
    """Against every subset of the words, each scored by plain dynamic programming over its own states."""
    rng = np.random.default_rng(seed)
    tokens, frames = ["<pad>", *LETTERS[4:7]], 9
    log_probs = np.log(rng.dirichlet([0.1] * 4, frames) + 1e-6).astype(np.float32)
    emissions = Emissions(collect([log_probs]), Vocabulary(tokens, 0), 10, 0.9, "")
    spellings = [rng.integers(1, 4, rng.integers(1, 4)).tolist() for _ in range(4)]
    entries = [
        Entry([(each, 0)], rng.uniform(0, 6), 1.5, "aside" if at == 1 else None)
        for at, each in enumerate(spellings)
    ]
    in_gap = np.maximum(log_probs[:, 0], log_probs.max(axis=1) - GAP_FRAME_COST)

    def between_words(scores):
        """scores[t] is the best of having used t frames."""
        for start, end in itertools.combinations(range(frames + 1), 2):
            filler = max(log_probs[start:end, 0].sum(), in_gap[start:end].sum() - GAP_COST)
            scores[end] = max(scores[end], scores[start] + filler)
        return scores

    def through_word(before, spelling):
        for at, token in enumerate(spelling):
            after, paused = np.full(frames + 1, -np.inf), np.full(frames + 1, -np.inf)
            for frame in range(frames):
                direct = before[frame] if at == 0 or token != spelling[at - 1] else -np.inf
                after[frame + 1] = max(direct, paused[frame], after[frame]) + log_probs[frame, token]
                paused[frame + 1] = max(before[frame], paused[frame]) + log_probs[frame, 0] if at else -np.inf
            before = after
        return before

    def score(kept):
        scores = between_words(np.array([0, *[-np.inf] * frames]))
        for at in kept:
            scores = between_words(through_word(scores, spellings[at]))
        runs = [list(run) for is_kept, run in itertools.groupby(range(4), kept.__contains__) if not is_kept]
        return scores[-1] - sum(sum(entries[at].skip_cost for at in run) + 3 * (run != [1]) for run in runs)

    found = [
        step.arc.source for step in best_path(emissions, range(frames), entries, 1.5) if step.arc.reading >= 0
    ]
    best = max(score(kept) for count in range(5) for kept in itertools.combinations(range(4), count))
    assert score(found) == pytest.approx(best, abs=1e-4)
