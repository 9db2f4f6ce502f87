"""sternway.speech as a library, and the times that it gives words and tokens."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordings import FILES, LETTERS, logits_of, write_speech
from sternway import speech
from sternway.speech.emissions import collect, normalise
from sternway.speech.vocabulary import Vocabulary


def emissions_of(said, model=None, frame_rate=50):
    scores = collect([normalise(logits_of(said), "")])
    return speech.Emissions(
        scores, Vocabulary(LETTERS, 0), frame_rate, len(said) / frame_rate, "a.wav", model
    )


def test_the_library_gives_what_the_command_does(sternway):
    write_speech("__GO|ON__")
    Path("text.txt").write_text("Go on.")
    emissions = speech.load_emissions("emissions.npy", "vocab.json", audio=speech.Audio("audio.wav"))
    aligner = speech.Aligner("./never-loaded")
    for text in ("Go on.", Path("text.txt"), speech.read_text("text.txt")):
        speech.save(aligner.align(emissions, text), "out.json")
        assert Path("out.json").read_text() == sternway("align", "audio.wav", "text.txt", *FILES).out
    assert speech.Transcriber().transcribe(emissions).text == "GO ON"
    with pytest.raises(speech.SpeechError, match="name of a file"):
        aligner.align(emissions, "text.txt")
    with pytest.warns(speech.SpeechWarning, match="take no time: Nobody"):
        aligner.align(emissions, "Go on. Nobody")


@pytest.mark.parametrize(
    ("model", "times"),
    [
        (None, [(0.15, 0.26), (0.26, 0.37), (0.67, 0.81)]),
        (speech.DEFAULT_MODEL, [(0.185, 0.245), (0.245, 0.415), (0.705, 0.855)]),
    ],
)
def test_words_meet_unless_a_pause_parts_them(model, times):
    emissions = emissions_of("_" * 10 + "GO|_ON|" + "_" * 19 + "UP" + "_" * 10, model)
    for transcript in (
        speech.Aligner().align(emissions, "go on up"),
        speech.Transcriber().transcribe(emissions),
    ):
        assert [(word.start, word.end) for word in transcript.words] == times
    # Speech that the text leaves out is a neighbour like any other.
    (word,) = speech.Aligner().align(emissions, "on").words
    assert (word.start, word.end) == times[1]


@pytest.mark.filterwarnings("ignore::sternway.speech.SpeechWarning")
@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.text("_|ABC", min_size=30, max_size=60),
    st.lists(st.sampled_from(["a", "ab", "cab", "7", "&", "[c]", "B:", "\n", "b."]), max_size=6),
    st.sampled_from([None, speech.DEFAULT_MODEL]),
    st.booleans(),
)
def test_times_are_in_order_and_tokens_divide_their_word(said, parts, model, gaps):
    emissions = replace(emissions_of(said), model=model)
    aligned = speech.Aligner().align(emissions, " ".join(["(a)", *parts]), gaps=gaps)
    for transcript in (aligned, speech.Transcriber().transcribe(emissions)):
        edges = [
            0,
            *(time for word in transcript.words for time in (word.start, word.end)),
            transcript.duration,
        ]
        assert edges == sorted(edges)
        for word in transcript.words:
            assert (word.start < word.end) == word.spoken
            assert bool(word.tokens) == (word.spoken and word.spelled)
            assert all(token.start < token.end for token in word.tokens)
            assert all(token.end == following.start for token, following in pairwise(word.tokens))
            assert not word.tokens or (word.tokens[0].start, word.tokens[-1].end) == (word.start, word.end)
        for format in ("srt", "vtt", "ass", "ctm", "textgrid"):
            assert all(word.text in speech.render(transcript, format) for word in transcript.words)
