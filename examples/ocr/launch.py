"""Runs an unmodified Paddle program, such as PaddleOCR's tools/train.py, on sternway's CTC layer."""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path
from typing import Any

import paddle

import sternway.paddle

PaddleCTCLoss = paddle.nn.CTCLoss


class ComparedCTCLoss(sternway.paddle.CTCLoss):
    """Trains on sternway's loss, and prints its mean beside that of Paddle's on the same scores."""

    def forward(self, *args: Any, **kwargs: Any) -> paddle.Tensor:
        ours = super().forward(*args, **kwargs)
        with paddle.no_grad():
            theirs = PaddleCTCLoss.forward(self, *args, **kwargs)
        print(f"CTC loss: sternway {ours.mean().item():.4f}, Paddle {theirs.mean().item():.4f}", flush=True)
        return ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", action="store_true", help="print Paddle's loss too, at every call")
    parser.add_argument("program", type=Path, help="a Python script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="its arguments")
    options = parser.parse_args()
    if not options.program.is_file():
        parser.error(f"there is no file {options.program}")

    # PaddleOCR looks the class up when it builds its loss, which is after this.
    paddle.nn.CTCLoss = ComparedCTCLoss if options.compare else sternway.paddle.CTCLoss
    sys.argv = [str(options.program), *options.arguments]
    sys.path[0] = str(options.program.resolve().parent)
    runpy.run_path(str(options.program), run_name="__main__")


if __name__ == "__main__":
    main()
