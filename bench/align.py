"""Forced alignment of float32 scores: speed against torchaudio, and time and memory for an hour."""

from __future__ import annotations

import dataclasses
from typing import Any

import harness
import numpy as np
from harness import Row

import sternway as sw

HOUR_SECONDS = 10
HOUR_MEGABYTES = 200
LABEL_ERROR_RATE = 0.03


@dataclasses.dataclass(frozen=True)
class Case:
    frames: int
    batch: int
    classes: int
    labels: int
    goal: int | None = None
    """How many times faster than torchaudio sternway aims to be."""
    wildcards: bool = False
    noise: bool = False
    """The scores favour no path, so the search can rule little out."""

    def __str__(self) -> str:
        shape = f"{self.frames}, {self.batch}, {self.classes}, {self.labels}"
        return shape + " noise" * self.noise + " wildcards" * self.wildcards


SPEED_CASES = [
    Case(30_000, 1, 32, 9_000, goal=10),
    Case(30_000, 1, 32, 9_000, goal=10, noise=True),
    Case(3_000, 1, 32, 900),
    Case(500, 32, 32, 150),
    Case(150, 32, 28, 40),
    Case(400, 32, 1024, 80),
    Case(150, 32, 5000, 20),
]
HOUR_CASES = [
    Case(180_000, 1, 32, 54_000),
    Case(180_000, 1, 32, 54_000, wildcards=True),
    Case(180_000, 1, 32, 54_000, noise=True),
]
THREAD_CASES = [Case(500, 32, 32, 150), Case(10_000, 8, 32, 3_000, noise=True)]


class Batch:
    """Scores [B, T, V] like a model's: confident of a planted path of each target, but sometimes wrong."""

    def __init__(self, case: Case) -> None:
        random = np.random.default_rng(0)
        self.targets = random.integers(1, case.classes, (case.batch, case.labels))
        self.planted = np.zeros((case.batch, case.frames), np.int64)
        for path, target in zip(self.planted, self.targets, strict=True):
            path[2 * np.sort(random.choice(case.frames // 2, case.labels, replace=False))] = target
        logits = random.standard_normal((case.batch, case.frames, case.classes), np.float32)
        if not case.noise:
            heard = self.planted.copy()
            wrong = (heard != 0) & (random.random(heard.shape) < LABEL_ERROR_RATE)
            heard[wrong] = random.integers(0, case.classes, wrong.sum())
            np.put_along_axis(logits, heard[:, :, None], 10, axis=2)
        self.log_probs = sw.log_softmax(logits).numpy()
        self.wildcard = case.classes
        if case.wildcards:  # one between every two words of five labels
            self.targets = np.insert(self.targets, range(0, case.labels + 1, 5), self.wildcard, axis=1)

    def align(self) -> sw.Alignment:
        return sw.ctc_align(self.log_probs, self.targets, batch_first=True, wildcard=self.wildcard)

    def require_no_worse(self, ours: sw.Alignment, paths: Any, whose: str) -> None:
        """Our paths must spell their targets, have the stated scores, and be no worse than `paths`."""
        own_paths = ours.paths.numpy()
        for path, target in zip(own_paths, self.targets, strict=True):
            spelled = path[(np.diff(path, prepend=0) != 0) & (path != 0)]
            if not np.array_equal(spelled, target[target != self.wildcard]):
                raise SystemExit("sternway's path does not spell its target")
        # cumsum adds in order, as the search does.
        own, other = (
            np.take_along_axis(self.log_probs, p[:, :, None], 2).cumsum(1, np.float64)[:, -1, 0]
            for p in (own_paths, np.asarray(paths))
        )
        harness.require_close("sternway's score", ours.scores.numpy(), own, 0)
        if (own < other).any():
            raise SystemExit(f"sternway's path is less probable than {whose}")


def speed_row(case: Case, options: harness.Options) -> Row:
    import torch
    from torchaudio.functional import forced_align

    batch = Batch(case)
    log_probs, targets = torch.from_numpy(batch.log_probs), torch.from_numpy(batch.targets)
    sequences = list(zip(log_probs.split(1), targets.split(1), strict=True))
    times = harness.measure(
        {"sternway": batch.align, "torchaudio": lambda: [forced_align(*pair)[0] for pair in sequences]},
        options,
        lambda got: batch.require_no_worse(got["sternway"], torch.cat(got["torchaudio"]), "torchaudio's"),
    )
    ratio = times["torchaudio"].median / times["sternway"].median
    goal = None if case.goal is None else f"{case.goal}x {harness.verdict(ratio >= case.goal)}"
    return {"T, B, V, L": str(case), **times, "speed-up": ratio, "goal": goal}


def hour_row(case: Case, options: harness.Options) -> Row:
    batch = Batch(case)
    sw.empty_cache()
    added_bytes = harness.watch_memory()
    peaks = []

    def check(results: dict[str, Any]) -> None:
        peaks.append(added_bytes() / 1e6)
        batch.require_no_worse(results["sternway"], batch.planted, "the planted one")

    time = harness.measure({"sternway": batch.align}, options, check)["sternway"]
    met = harness.verdict(time.median < HOUR_SECONDS and peaks[0] < HOUR_MEGABYTES)
    goal = f"{HOUR_SECONDS} s and {HOUR_MEGABYTES} MB {met}"
    return {"T, B, V, L": str(case), "sternway": time, "peak MB": peaks[0], "goal": goal}


def thread_row(case: Case, options: harness.Options) -> Row:
    batch = Batch(case)
    threads = {"1 thread": 1, "2 threads": 2}
    times = harness.measure(
        dict.fromkeys(threads, batch.align),
        options,
        lambda got: harness.require_close("the path", got["2 threads"].paths, got["1 thread"].paths, 0),
        before_turn=lambda name: sw.set_num_threads(threads[name]),
    )
    return {
        "T, B, V, L": str(case),
        **times,
        "speed-up": times["1 thread"].median / times["2 threads"].median,
    }


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'speed 500, 32, 32, 150', 'hour ...' and 'threads ...'."
    )
    harness.limit_threads(1)
    sw.set_num_threads(1)
    report = harness.Report(
        options, ("torch", "torchaudio"), instruction_set=sw.instruction_set(), sternway=sw.__version__
    )

    def table(title: str, section: str, cases: list[Case], row: Any) -> None:
        report.table(title, (row(case, options) for case in cases if options.selects(f"{section} {case}")))

    table(
        "Alignment of an hour on one thread. The peak is what the call adds to the resident memory.",
        "hour",
        HOUR_CASES,
        hour_row,
    )
    table(
        "Alignment on one thread. torchaudio takes one sequence at a time.", "speed", SPEED_CASES, speed_row
    )
    if harness.available_cores() >= 2:
        harness.limit_threads(2)
        table("Alignment on two threads, with the same paths as on one.", "threads", THREAD_CASES, thread_row)


if __name__ == "__main__":
    main()
