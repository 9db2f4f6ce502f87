"""Decoding of wav2vec2's output on the LibriVox clips, against other decoders."""

import decode_peers as peers
import librivox
import numpy as np
import pytest

import sternway as sw


@pytest.fixture(scope="module")
def recordings():
    clips = [librivox.log_probs(clip.audio) for clip in librivox.clips()]
    return [*clips, np.concatenate(clips)]


def best_of(scores):
    return sw.ctc_beam_decode(scores[:, None], beam_width=32)[0][0]


@pytest.mark.parametrize(
    ("name", "options"), [("pyctcdecode", {"separator": librivox.SEPARATOR}), ("flashlight", {})]
)
def test_no_peer_finds_a_more_probable_transcript(recordings, name, options):
    pytest.importorskip(name)
    peer = getattr(peers, name)(len(librivox.TOKENS), 32, **options)
    for scores in recordings:
        gain = peers.log_probability(scores, best_of(scores).tokens)
        gain -= peer.log_probability(scores, peer.decode(scores))
        assert 0 <= gain < 3  # a few close calls; more would mean that the peer is called wrongly


def test_scores_and_frames_agree_with_the_loss_and_the_aligner(recordings):
    for scores in recordings:
        tokens, score, frames = best_of(scores)
        # On speech this clear, the paths that leave the beam hold under a twentieth of the probability.
        assert -1e-9 < peers.log_probability(scores, tokens) - score < 0.05
        assert frames == [span.start for span in sw.ctc_align(scores[:, None], [tokens]).spans(0)]
        assert sw.ctc_greedy_decode(scores[:, None]) == [peers.collapse(scores.argmax(-1))]
