"""Greedy and beam decoding of float32 scores, against argmax, pyctcdecode and flashlight-text."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any

import decode_peers
import harness
import librivox
import numpy as np
from decode_peers import Scores
from harness import Goal, Row

import sternway as sw

CACHE = Path(__file__).parent.parent / "build" / "bench-cache" / "wav2vec2-librivox.npz"
GOALS = {"pyctcdecode": 20, "flashlight": 2}
NAME = "scores, T, B, V"


@functools.cache
def speech() -> list[Scores]:
    """What the model makes of each clip."""
    if not CACHE.exists():
        clips = [librivox.log_probs(clip.audio) for clip in librivox.clips()]
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        np.savez(CACHE, *clips)
    return list(np.load(CACHE).values())


@dataclasses.dataclass(frozen=True)
class Case:
    """`speech` repeats the clips to fill the shape, `noisy` plants a path in noise, and `flat` is noise."""

    kind: str
    frames: int
    batch: int
    classes: int
    width: int | None = None

    def __str__(self) -> str:
        shape = f"{self.kind}, {self.frames}, {self.batch}, {self.classes}"
        return shape if self.width is None else f"{shape}, beam {self.width}"

    def scores(self) -> Scores:
        shape = (self.batch, self.frames, self.classes)
        if self.kind == "speech":
            return np.resize(np.concatenate(speech()), shape)
        random = np.random.default_rng(0)
        logits = random.standard_normal(shape, np.float32)
        if self.kind == "noisy":
            path = random.integers(1, self.classes, shape[:2]) * (random.random(shape[:2]) < 0.3)
            logits *= 2
            np.put_along_axis(logits, path[:, :, None], np.log(self.classes) + 4, axis=2)
        return sw.log_softmax(logits).numpy()


GREEDY_CASES = [
    Case("speech", 500, 32, 32),
    Case("speech", 180_000, 1, 32),
    Case("noisy", 400, 32, 1024),
    Case("noisy", 150, 32, 5000),
]
MADE_UP_CASES = [Case("noisy", 200, 1, 32, 32), Case("flat", 50, 1, 32, 32), Case("noisy", 50, 1, 5000, 32)]
LONG_CASES = [
    Case("speech", 180_000, 1, 32, 32),
    Case("speech", 500, 32, 32, 32),
    Case("flat", 150, 8, 5000, 32),
]


def greedy_row(case: Case, options: harness.Options) -> Row:
    import torch

    scores = case.scores()
    tensor = torch.from_numpy(scores)

    def with_torch() -> list[list[int]]:
        merged = map(torch.unique_consecutive, tensor.argmax(-1))
        return [path[path != 0].tolist() for path in merged]

    def check(got: dict[str, Any]) -> None:
        if not got["sternway"] == got["NumPy"] == got["PyTorch"]:
            raise SystemExit("the greedy decoders disagree")

    calls = {
        "sternway": lambda: sw.ctc_greedy_decode(scores, batch_first=True),
        "NumPy": lambda: list(map(decode_peers.collapse, scores.argmax(-1))),
        "PyTorch": with_torch,
    }
    times = harness.measure(calls, options, check)
    peer = times[harness.fastest(times, ("NumPy", "PyTorch"))]
    return {NAME: str(case), **times, "times faster": peer.median / times["sternway"].median}


def beam_rows(
    name: str, clips: list[Scores], width: int, options: harness.Options, real: bool = False
) -> list[Row]:
    """A row per peer. Every decoder gets one clip per call."""
    classes = clips[0].shape[1]
    peers = {
        "pyctcdecode": decode_peers.pyctcdecode(classes, width, librivox.SEPARATOR if real else None),
        "flashlight": decode_peers.flashlight(classes, width),
        "flashlight, pruned": decode_peers.flashlight(classes, width, tokens=8, threshold=10),
    }
    ours = decode_peers.Peer(
        lambda scores: sw.ctc_beam_decode(scores[:, None], beam_width=width), lambda got: [got[0][0].tokens]
    )
    decoders = {"sternway": ours, **peers}
    gains = {}

    def check(got: dict[str, Any]) -> None:
        exact = {who: np.array(list(map(decoders[who].log_probability, clips, got[who]))) for who in got}
        for who in peers:
            gains[who] = exact["sternway"] - exact[who]
            if real and not (gains[who] >= 0).all():
                raise SystemExit(f"sternway's best hypothesis is less probable than that of {who}")

    calls = {who: lambda peer=peer: list(map(peer.decode, clips)) for who, peer in decoders.items()}
    times = harness.measure(calls, options, check)
    rows = []
    for who in peers:
        ratio = times[who].median / times["sternway"].median
        goal = (
            Goal(f"{GOALS[who]}x {who}", ratio / GOALS[who])
            if real and width == 32 and who in GOALS
            else None
        )
        rows.append(
            {NAME: name, "peer": who, "sternway": times["sternway"], "its time": times[who]}
            | {"times faster": ratio, "gain": float(gains[who].sum()), "goal": goal}
        )
    return rows


def long_row(case: Case, options: harness.Options) -> Row:
    scores = case.scores()
    threads = {"1 thread": 1} | ({"2 threads": 2} if case.batch > 1 and harness.thread_limit() > 1 else {})

    def check(got: dict[str, Any]) -> None:
        if any(result != got["1 thread"] for result in got.values()):
            raise SystemExit("the hypotheses depend on the number of threads")

    times = harness.measure(
        dict.fromkeys(threads, lambda: sw.ctc_beam_decode(scores, beam_width=case.width, batch_first=True)),
        options,
        check,
        before_turn=lambda name: sw.set_num_threads(threads[name]),
    )
    return {NAME: str(case), **times}


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'beam LibriVox, beam 32', 'greedy speech' and 'long flat'."
    )
    harness.limit_threads(1)
    sw.set_num_threads(1)
    packages = ("torch", "pyctcdecode", "flashlight-text")
    report = harness.Report(options, packages, instruction_set=sw.instruction_set(), sternway=sw.__version__)

    def chosen(section: str, cases: list[Case]) -> list[Case]:
        return [case for case in cases if options.selects(f"{section} {case}")]

    rows = []
    for width in (32, 8, 128):
        if options.selects(f"beam {(name := f'LibriVox, beam {width}')}"):
            rows += beam_rows(name, speech(), width, options, real=True)
    for case in chosen("beam", MADE_UP_CASES):
        rows += beam_rows(str(case), list(case.scores()), case.width or 1, options)
    report.table(
        "Beam search on one thread",
        rows,
        f"LibriVox is the output of {librivox.MODEL} for five clips. The gain is how much higher the exact "
        "log-probability of sternway's best hypotheses is. Pruned flashlight keeps 8 classes and 10 nats.",
    )
    report.table(
        "Greedy decoding on one thread", (greedy_row(c, options) for c in chosen("greedy", GREEDY_CASES))
    )
    harness.limit_threads(min(harness.available_cores(), 2))
    report.table(
        "Beam search of an hour, and of batches", (long_row(c, options) for c in chosen("long", LONG_CASES))
    )


if __name__ == "__main__":
    main()
