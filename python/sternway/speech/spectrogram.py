"""A spectrogram of a fixed size, from audio of any length."""

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway.speech.audio import Audio
from sternway.speech.progress import Report

RATE = 16_000
WINDOW = 400
HOP = 80
RANGE_DECIBELS = 70


def spectrogram(
    audio: Audio, start: float, end: float, most_columns: int, progress: Report
) -> NDArray[np.float64]:
    """[frequencies, columns] in decibels below the peak. A column is the mean power of its frames."""
    first = round(start * RATE / HOP)
    count = max(round(end * RATE / HOP) - first, 1)
    columns = min(most_columns, count)
    power, frames_in = np.zeros((columns, WINDOW // 2 + 1)), np.zeros(columns)
    taper = np.hanning(WINDOW).astype(np.float32)

    # The zeros put the centre of frame i at sample i * HOP.
    held, position = np.zeros(WINDOW // 2, np.float32), -first
    for block in audio.blocks(RATE, progress):
        held = np.concatenate([held, block])
        if len(held) < WINDOW:
            continue
        frames = sw.frame(held, WINDOW, HOP, frames_first=True).numpy()
        index = position + np.arange(len(frames))
        shown = (index >= 0) & (index < count)
        if shown.any():
            hit, starts, sizes = np.unique(
                index[shown] * columns // count, return_index=True, return_counts=True
            )
            power[hit] += np.add.reduceat(np.abs(np.fft.rfft(frames[shown] * taper)) ** 2, starts)
            frames_in[hit] += sizes
        held, position = held[len(frames) * HOP :], position + len(frames)
        if position >= count:
            break

    power /= np.maximum(frames_in, 1)[:, None]
    relative = np.maximum(power.T / (power.max() or 1), 10 ** (-RANGE_DECIBELS / 10))
    return np.asarray(10 * np.log10(relative))
