"""Another model's output, from a .npy file."""

import math

import numpy as np
from numpy.typing import NDArray

from sternway._cli.audio import Audio
from sternway._cli.emissions import Emissions, frames_within, normalise
from sternway._cli.messages import Failure, file_errors
from sternway._cli.vocabulary_file import read_vocabulary

# Convolutions without padding lose a frame or two at the end, and padded ones gain as many.
EDGE_FRAMES = 3
# The probability of a class that was pruned away.
PRUNED = 1e-10


def read_scores(name: str) -> NDArray[np.floating]:
    with file_errors("read", name), open(name, "rb") as file:
        try:
            scores = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise Failure(f"{name} is not a whole .npy file of numbers, as numpy.save writes it") from error
    shape = list(scores.shape)
    if scores.ndim == 3 and 1 in shape[:2]:
        scores = scores.squeeze(shape.index(1))
    if scores.ndim != 2 or scores.size == 0 or scores.dtype.kind != "f":
        raise Failure(f"{name} holds {scores.dtype} of shape {shape}, not floats of shape [frames, classes]")
    return scores


def as_logits(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    """Read as logits, probabilities would give a plausible but wrong result. The margins are float16's."""
    if not (scores.min() >= 0 and 0 < scores.max() <= 1):
        return scores
    sums = scores.sum(axis=1)
    if sums.max() > 1.01:
        return scores
    # Pruning and padding leave a frame's sum below 1, and their zeros do not mean "impossible".
    is_whole = sums.min() >= 0.99
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.maximum(scores, 0 if is_whole else PRUNED, dtype=np.float32)))


def infer_frame_rate(frames: int, duration: float) -> float:
    """Models step by a multiple of 10 ms, if one fits. Otherwise the frames are spread evenly."""
    hundredths = round(100 * duration / frames)
    if hundredths and abs(100 * duration / hundredths - frames) <= EDGE_FRAMES:
        return 100 / hundredths
    return frames / duration


def load_emissions(
    name: str, vocabulary_name: str, blank: int | None, frame_rate: float | None, audio: Audio | None
) -> Emissions:
    log_probs = normalise(as_logits(read_scores(name)), name)
    vocabulary = read_vocabulary(vocabulary_name, log_probs, blank)
    frames = len(log_probs)
    if audio is None:
        # Without a rate only plain text is written, so any will do.
        frame_rate = frame_rate or 1
        if math.isinf(1000 * frames / frame_rate):
            raise Failure(f"--frame-rate {frame_rate} is too small to give times in milliseconds")
        return Emissions(log_probs, vocabulary, frame_rate, frames / frame_rate, name)

    duration = audio.duration()
    frame_rate = frame_rate or infer_frame_rate(frames, duration)
    within = frames_within(duration, frame_rate)
    if frame_rate > 1000 or within == 0 or frames > within + EDGE_FRAMES:
        raise Failure(f"the {frames} frames of {name} do not fit the {duration:.3f} s of {audio.path}")
    return Emissions(log_probs[:within], vocabulary, frame_rate, duration, audio.path)
