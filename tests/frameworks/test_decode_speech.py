"""Decoding of wav2vec2's output on the LibriVox clips, against other decoders."""

import importlib
from pathlib import Path

import pytest

import sternway as sw
from test_align_speech import clips, joined, pytestmark  # noqa: F401

SEPARATOR = 4


@pytest.fixture(scope="module")
def recordings(clips):  # noqa: F811
    return [clip.log_probs for clip in (*clips, joined(clips))]


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    return importlib.import_module("decode_peers")


def best_of(scores):
    return sw.ctc_beam_decode(scores[:, None], beam_width=32)[0][0]


@pytest.mark.parametrize(("name", "options"), [("pyctcdecode", {"separator": SEPARATOR}), ("flashlight", {})])
def test_no_peer_finds_a_more_probable_transcript(recordings, peers, name, options):
    pytest.importorskip(name)
    peer = getattr(peers, name)(32, 32, **options)
    for scores in recordings:
        gain = peers.log_probability(scores, best_of(scores).tokens)
        gain -= peer.log_probability(scores, peer.decode(scores))
        assert 0 <= gain < 3  # a few close calls; more would mean that the peer is called wrongly


def test_scores_and_frames_agree_with_the_loss_and_the_aligner(recordings, peers):
    for scores in recordings:
        tokens, score, frames = best_of(scores)
        # On speech this clear, the paths that leave the beam hold under a twentieth of the probability.
        assert -1e-9 < peers.log_probability(scores, tokens) - score < 0.05
        assert frames == [span.start for span in sw.ctc_align(scores[:, None], [tokens]).spans(0)]
        assert sw.ctc_greedy_decode(scores[:, None]) == [peers.collapse(scores.argmax(-1))]
