"""A short-time Fourier transform and its inverse on `frame` and `overlap_add`, for real or complex signals.

They have the defaults of `torch.stft` and `torch.istft` with `onesided=False`, and work with autograd.
"""

import torch
from torch import Tensor

from sternway.torch import frame, overlap_add


def stft(signal: Tensor, window: Tensor, hop_length: int) -> Tensor:
    """From [B, samples] to [B, frequencies, frames]."""
    margin = len(window) // 2
    padded = torch.nn.functional.pad(signal, (margin, margin), mode="reflect")
    frames = frame(padded, len(window), hop_length, frames_first=True)
    return torch.fft.fft(frames * window).mT


def istft(spectrum: Tensor, window: Tensor, hop_length: int) -> Tensor:
    """The complex signal whose `stft` is nearest to `spectrum`."""
    frames = torch.fft.ifft(spectrum.mT) * window
    signal = overlap_add(frames, hop_length, frames_first=True)
    coverage = overlap_add(window.square().expand(frames.shape[-2:]), hop_length, frames_first=True)
    kept = slice(len(window) // 2, -(len(window) // 2))
    return signal[..., kept] / coverage[kept]


if __name__ == "__main__":
    example = torch.randn(2, 16_000, dtype=torch.complex64)
    hann = torch.hann_window(400)
    ours = stft(example, hann, 160)
    theirs = torch.stft(example, 400, 160, window=hann, onesided=False, return_complex=True)
    print(f"largest difference from torch.stft: {(ours - theirs).abs().max():.1e}")
    print(f"largest error of the round trip:    {(istft(ours, hann, 160) - example).abs().max():.1e}")
