"""A small transducer: a convolutional encoder, a predictor without state, and the usual joiner."""

import torch
from torch import Tensor, nn

from speech import ALPHABET, BANDS, Batch

BLANK = 0
WIDTH, JOINER_WIDTH = 128, 512
# The letters that the predictor looks back on.
CONTEXT = 4
_MOST_LETTERS_PER_FRAME = 6


class Joiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.output = nn.Linear(JOINER_WIDTH, len(ALPHABET))

    def forward(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        logits: Tensor = self.output(torch.tanh(encoded + predicted))
        return logits


def _convolution(inputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(inputs, WIDTH, 5, stride, 2 * dilation, dilation), nn.BatchNorm1d(WIDTH), nn.ReLU()
    )


class Transducer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.subsampling = nn.Sequential(_convolution(BANDS, stride=2), _convolution(WIDTH, stride=2))
        self.blocks = nn.ModuleList(_convolution(WIDTH, dilation=dilation) for dilation in (1, 2, 1))
        self.projection = nn.Linear(WIDTH, JOINER_WIDTH)
        self.predictor = nn.Sequential(
            nn.Embedding(len(ALPHABET), 16), nn.Flatten(-2), nn.Linear(16 * CONTEXT, JOINER_WIDTH)
        )
        self.joiner = Joiner()

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[B, T, JOINER_WIDTH] in frames of 40 ms, and each utterance's T."""
        x = self.subsampling(batch.features)
        for block in self.blocks:
            x = x + block(x)
        return self.projection(x.transpose(1, 2)), (batch.frames + 3) // 4

    def predict(self, targets: Tensor) -> Tensor:
        """[B, U+1, JOINER_WIDTH]: position u has seen the letters before u."""
        predicted: Tensor = self.predictor(
            nn.functional.pad(targets, (CONTEXT, 0), value=BLANK).unfold(1, CONTEXT, 1)
        )
        return predicted

    @torch.no_grad()
    def transcribe(self, batch: Batch) -> list[str]:
        """Greedy search: a frame emits its best class until that is the blank."""
        texts = []
        for encoded, frames in zip(*self.encode(batch), strict=True):
            letters = [BLANK] * CONTEXT
            for frame in encoded[:frames]:
                for _ in range(_MOST_LETTERS_PER_FRAME):
                    best = int(self.joiner(frame, self.predictor(torch.tensor(letters[-CONTEXT:]))).argmax())
                    if best == BLANK:
                        break
                    letters.append(best)
            texts.append("".join(ALPHABET[letter] for letter in letters[CONTEXT:]))
        return texts
