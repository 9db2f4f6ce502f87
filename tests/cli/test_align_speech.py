"""Alignment of wav2vec2's output on the LibriVox clips."""

from typing import NamedTuple

import librivox
import numpy as np
import pytest
import torch

import sternway as sw
from sternway.torch import forced_align

WILDCARD = len(librivox.TOKENS)


class Speech(NamedTuple):
    log_probs: np.ndarray
    words: list
    """The labels of each word, with the separator after it."""


def joined(clips):
    return Speech(
        np.concatenate([clip.log_probs for clip in clips]), [w for clip in clips for w in clip.words]
    )


@pytest.fixture(scope="module")
def clips():
    return [
        Speech(librivox.log_probs(audio), list(map(librivox.labels, text.split())))
        for audio, text in librivox.clips()
    ]


def word_frames(log_probs, words, wildcards=()):
    """The start and end of each word, with a wildcard before those whose index is in `wildcards`."""
    target, letters = [], []
    for index, word in enumerate([*words, []]):
        target += [WILDCARD] * (index in wildcards)
        letters.append((len(target), len(target) + len(word) - 2))
        target += word
    spans = sw.ctc_align(log_probs[:, None], target, wildcard=WILDCARD).spans(0)
    return np.array([(spans[first].start, spans[last].end) for first, last in letters[:-1]])


def true_frames(clips):
    """From each clip alone, so every word is within its own recording."""
    starts = np.cumsum([0, *(len(clip.log_probs) for clip in clips[:-1])])
    return np.concatenate([word_frames(*clip) + start for clip, start in zip(clips, starts, strict=True)])


def test_the_same_paths_as_torchaudio(clips):
    theirs = pytest.importorskip("torchaudio").functional.forced_align
    for log_probs, words in [*clips, joined(clips)]:
        arguments = torch.from_numpy(log_probs)[None], torch.from_numpy(np.concatenate(words))[None]
        torch.testing.assert_close(forced_align(*arguments), theirs(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_whole_transcript_keeps_to_its_recordings(clips, everywhere):
    log_probs, words = joined(clips)
    wildcards = range(len(words) + 1) if everywhere else ()
    np.testing.assert_array_equal(word_frames(log_probs, words, wildcards), true_frames(clips))


@pytest.mark.parametrize("clips_before", [0, 10, 11, 12, 22], ids=lambda count: f"after {count} clips")
def test_fifty_of_three_hundred_words_are_missing(clips, clips_before):
    kept, missing = [clips[1], clips[3], clips[4]] * 7 + [clips[1]], [clips[0], clips[2], clips[2]]
    recording = kept[:clips_before] + missing + kept[clips_before:]
    log_probs, spoken = joined(recording)
    words, place = joined(kept).words, sum(len(clip.words) for clip in kept[:clips_before])
    assert (len(spoken), len(words)) == (303, 253)
    expected = np.delete(true_frames(recording), slice(place, place + 50), axis=0)

    np.testing.assert_array_equal(word_frames(log_probs, words, [place]), expected)
    np.testing.assert_array_equal(word_frames(log_probs, words, range(len(words) + 1)), expected)
    assert np.abs(word_frames(log_probs, words) - expected).max() > 50  # a second, without a wildcard


@pytest.mark.parametrize("count", [1, 2, 6])
def test_words_are_missing_within_a_sentence(clips, count):
    log_probs, words = joined(clips[:3])
    frames = true_frames(clips[:3])
    for place in range(len(words) - count + 1):
        found = word_frames(log_probs, words[:place] + words[place + count :], range(len(words) + 1))
        expected = np.delete(frames, slice(place, place + count), axis=0)
        # A word's first or last letter may last a frame more or less beside a wildcard than beside a word.
        np.testing.assert_allclose(found, expected, rtol=0, atol=1, err_msg=f"missing from word {place}")
