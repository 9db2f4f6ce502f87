"""Trains a text-line recogniser twice, on Paddle's CTC and on sternway's, and compares the step times."""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from pathlib import Path

import paddle
from paddle import nn

import sternway.paddle
from text_lines import LineMaker, Lines, alphabet

FONT = Path("/usr/share/fonts/truetype/wqy/wqy-microhei.ttc")


class Recogniser(nn.Layer):
    """Convolutions down to one row of 80 frames, then a linear head over the alphabet."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        layers: list[nn.Layer] = []
        channels = (1, 16, 32, 48, 64)
        strides = ((2, 2), (2, 2), (2, 1), (2, 1))
        for (before, after), stride in zip(itertools.pairwise(channels), strides, strict=True):
            layers += [nn.Conv2D(before, after, 3, stride, 1), nn.BatchNorm2D(after), nn.ReLU()]
        self.backbone = nn.Sequential(*layers, nn.Conv2D(64, 96, (2, 3), padding=(0, 1)), nn.ReLU())
        self.head = nn.Linear(96, classes)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        """Logits, [B, T, classes]."""
        logits: paddle.Tensor = self.head(self.backbone(images).squeeze(2).transpose([0, 2, 1]))
        return logits


class Training:
    def __init__(self, classes: int, ctc: nn.CTCLoss) -> None:
        paddle.seed(0)
        self._model = Recogniser(classes)
        self._optimiser = paddle.optimizer.Adam(3e-3, parameters=self._model.parameters())
        self._ctc = ctc
        self.step_seconds: list[float] = []

    def step(self, lines: Lines) -> float:
        images, labels, lengths = (paddle.to_tensor(x) for x in (lines.images, lines.labels, lines.lengths))
        start = time.perf_counter()
        logits = self._model(images).transpose([1, 0, 2])
        frames = paddle.full_like(lengths, logits.shape[0])
        loss = self._ctc(logits, labels, frames, lengths).mean()
        loss.backward()
        self._optimiser.step()
        self._optimiser.clear_grad()
        value = float(loss)  # waits for the device, if there is one
        self.step_seconds.append(time.perf_counter() - start)
        return value

    def lines_read_right(self, lines: Lines) -> int:
        self._model.eval()
        with paddle.no_grad():
            logits = self._model(paddle.to_tensor(lines.images)).numpy()
        self._model.train()
        read = sternway.ctc_greedy_decode(logits, batch_first=True)
        return sum(line == list(labels[labels != 0]) for line, labels in zip(read, lines.labels, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=20, help="training steps")
    parser.add_argument("--batch", type=int, default=64, help="lines per step")
    parser.add_argument("--classes", type=int, default=6625, help="characters, and one for the blank")
    parser.add_argument("--font", type=Path, default=FONT, help="a font with Chinese characters")
    options = parser.parse_args()
    if min(options.steps, options.batch) < 1:
        parser.error("--steps and --batch must be at least 1")
    try:
        maker = LineMaker(options.font, alphabet(options.classes - 1))
    except OSError:
        parser.error(f"cannot read the font {options.font}; install fonts-wqy-microhei, or pass --font")
    except ValueError as error:
        parser.error(f"--classes is {options.classes}, but {error}")

    # The loss is the only difference. The two take turns, so that a busy machine slows both alike.
    runs = {
        "Paddle": Training(options.classes, nn.CTCLoss(reduction="none")),
        "sternway": Training(options.classes, sternway.paddle.CTCLoss(reduction="none")),
    }
    print(" step", *(f"{name + ' loss':>14}" for name in runs))
    for step in range(1, options.steps + 1):
        lines = maker.batch(options.batch)
        losses = [run.step(lines) for run in runs.values()]
        if step in (1, options.steps) or step % max(options.steps // 10, 1) == 0:
            print(f"{step:5}", *(f"{loss:14.3f}" for loss in losses), flush=True)

    unseen = maker.batch(options.batch)
    for name, run in runs.items():
        milliseconds = 1000 * statistics.median(run.step_seconds)
        right = run.lines_read_right(unseen)
        print(f"{name}: {milliseconds:.1f} ms per step (median); {right} of {options.batch} new lines right")


if __name__ == "__main__":
    main()
