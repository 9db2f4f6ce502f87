"""Running a model over a stream of samples in overlapping windows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sternway.speech.audio import Samples
from sternway.speech.emissions import Scores
from sternway.speech.errors import SpeechError

# About the longest utterance that speech models are trained on.
WINDOW_SECONDS = 20
# A seam falls in the middle half of the overlap, so every frame has a quarter of this on either side.
OVERLAP_SECONDS = 4
# A seam is judged by this many frames, since two windows may place a token a frame or two apart.
SEAM_FRAMES = 5


@dataclass(frozen=True)
class Stride:
    """Every `samples` more of input give `frames` more of output."""

    samples: int
    frames: int = 1


def windows(blocks: Iterable[Samples], length: int, hop: int) -> Iterator[Samples]:
    """Window i starts at sample i * hop. Only the last is shorter than `length`."""
    held = np.empty(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > length:
            yield held[:length]
            held = held[hop:]
    yield held


def quietest_seam(earlier: Scores, later: Scores, blank: int) -> int:
    """Where both windows most surely hear nothing, so that no token is lost or doubled by the join."""
    overlap = min(len(earlier), len(later))
    both = earlier[:overlap, blank] + later[:overlap, blank]
    silence = np.convolve(both, np.ones(SEAM_FRAMES), "same")
    margin = overlap // 4
    return margin + int(silence[margin : overlap - margin].argmax())


def run_in_windows(
    forward: Callable[[Samples], Scores], blocks: Iterable[Samples], rate: int, stride: Stride, blank: int
) -> Iterator[Scores]:
    """The frames, a window at a time.

    Windows start at whole strides, so frame i is the frame i that one pass over everything would give.
    """
    strides = (WINDOW_SECONDS - OVERLAP_SECONDS) * rate // stride.samples
    hop_frames = strides * stride.frames
    previous, seam = None, 0
    for window in windows(blocks, WINDOW_SECONDS * rate, strides * stride.samples):
        current = forward(window)
        expected = len(window) * stride.frames / stride.samples
        if previous is not None:
            if abs(len(current) - expected) > 4 * stride.frames or len(previous) <= hop_frames:
                raise SpeechError(
                    f"the model gave {len(current)} frames where its rate implies {expected:.0f}"
                )
            next_seam = quietest_seam(previous[hop_frames:], current, blank)
            yield previous[seam : hop_frames + next_seam]
            seam = next_seam
        previous = current
    assert previous is not None
    yield previous[seam:]
