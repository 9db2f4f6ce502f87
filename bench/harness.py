"""What the benchmarks share: options, thread limits, timing, comparison of answers and the report.

A script calls `parse_options`, then `limit_threads` before it imports a peer, then `measure` for
each case, and hands its rows to a `Report`.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Call = Callable[[], Any]

# Long enough that the clock and the first, cache-cold call of a fast contender do not count.
_SAMPLE_SECONDS = 0.02
_ALLOWED_CORES = sorted(os.sched_getaffinity(0))


@dataclasses.dataclass(frozen=True)
class Options:
    filter: str = ""
    rounds: int = 3
    seconds: float = 0.5
    json: Path | None = None

    def selects(self, case: str) -> bool:
        return re.search(self.filter, case) is not None


def parse_options(description: str | None) -> Options:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--filter", default="", help="run the cases whose name matches this regex")
    parser.add_argument("--rounds", type=int, default=Options.rounds, help="least rounds per case")
    parser.add_argument(
        "--seconds", type=float, default=Options.seconds, help="least time per case, in seconds"
    )
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = Options(**vars(parser.parse_args()))
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}, but must be at least 1")
    return options


def available_cores() -> int:
    """The cores that the process had when it started."""
    return len(_ALLOWED_CORES)


def limit_threads(count: int) -> None:
    """Confines the process to `count` cores, and sizes the pools of libraries loaded from now on.

    XLA obeys no thread setting fully, so the affinity mask is what enforces the limit.
    """
    if count > available_cores():
        raise SystemExit(f"{count} threads need as many cores, but there are {available_cores()}")
    for library in ("OMP", "MKL", "OPENBLAS", "STERNWAY"):
        os.environ[f"{library}_NUM_THREADS"] = str(count)
    os.environ["NPROC"] = os.environ["PJRT_NPROC"] = str(count)  # the size of XLA's pools
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):  # it may have just ended
            os.sched_setaffinity(int(thread), _ALLOWED_CORES[-count:])


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds per call. `spread` is the interquartile range as a fraction of the median."""

    median: float
    spread: float
    rounds: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> Timing:
        low, high = np.percentile(samples, [25, 75])
        median = statistics.median(samples)
        return cls(median, float(high - low) / median, len(samples))

    def __str__(self) -> str:
        units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))
        scale, unit = next((u for u in units if self.median >= 0.9995 * u[0]), (1e-9, "ns"))
        return f"{self.median / scale:.3g} {unit} ±{self.spread / 2:.0%}"


def _sample(call: Call, wait: Call) -> float:
    calls, batch = 0, 1
    wait()
    start = time.perf_counter()
    while True:
        for _ in range(batch):
            call()
        wait()
        calls += batch
        elapsed = time.perf_counter() - start
        if elapsed >= _SAMPLE_SECONDS:
            return elapsed / calls
        batch = calls


def measure(
    calls: Mapping[str, Call],
    options: Options,
    check: Callable[[dict[str, Any]], object],
    wait: Call = lambda: None,
    before_turn: Callable[[str], object] = lambda name: None,
) -> dict[str, Timing]:
    """Times the calls in turns, so that a busy spell of the machine slows them all alike.

    Each runs once first, as a warm-up, and `check` gets those results by name; it raises if they
    disagree. `wait` blocks until queued work has finished, for calls that run on a device.
    `before_turn` gets the name of the call whose turn is next, and is not timed.
    """
    results = {}
    for name, call in calls.items():
        before_turn(name)
        results[name] = call()
    check(results)
    del results

    samples: dict[str, list[float]] = {name: [] for name in calls}
    rounds, deadline = 0, time.perf_counter() + options.seconds
    while rounds < options.rounds or time.perf_counter() < deadline:
        for name, call in calls.items():
            before_turn(name)
            samples[name].append(_sample(call, wait))
        rounds += 1
    return {name: Timing.of(values) for name, values in samples.items()}


def largest_error(actual: ArrayLike, expected: ArrayLike) -> float:
    return float(np.abs(np.subtract(actual, expected, dtype=np.float64)).max(initial=0))


def require_close(what: str, actual: ArrayLike, expected: ArrayLike, tolerance: float) -> None:
    """Ends the run unless `actual` is within `tolerance` times the largest expected magnitude."""
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.shape != wanted.shape:
        raise SystemExit(f"{what} has shape {got.shape}, but should have {wanted.shape}")
    error = largest_error(got, wanted)
    bound = tolerance * float(np.abs(wanted).max(initial=0))
    if not error <= bound:  # written so that a NaN fails
        raise SystemExit(f"{what} is off by {error:.3g}, but may be off by at most {bound:.3g}")


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _processor() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()


def _text(cell: object) -> str:
    if cell is None:
        return "-"
    return f"{cell:.3g}" if isinstance(cell, float) else str(cell)


class Report:
    """Prints the machine and Markdown tables, and keeps the same in the file given by `--json`.

    The header holds the versions of the installed `packages` and any further `facts`.
    """

    def __init__(self, options: Options, packages: Iterable[str] = (), **facts: object) -> None:
        self._path = options.json
        self._tables: dict[str, Sequence[Mapping[str, object]]] = {}
        self._header: dict[str, object] = {
            "processor": _processor(),
            **facts,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in ("numpy", *packages)},
        }
        print("; ".join(f"{key.replace('_', ' ')} {value}" for key, value in self._header.items()))
        print("Times are medians, ± half the interquartile range.", flush=True)

    def table(self, title: str, rows: Iterable[Mapping[str, object]]) -> None:
        """A row maps column names to cells. Nothing is printed if there are no rows."""
        rows = list(rows)
        if not rows:
            return
        columns = list(dict.fromkeys(column for row in rows for column in row))
        lines = [columns, *([_text(row.get(column)) for column in columns] for row in rows)]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        print(f"\n{title}\n")
        for line in lines:
            print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)

        self._tables[title] = rows
        if self._path is not None:
            results = {"machine": self._header, "tables": self._tables}
            self._path.write_text(json.dumps(results, indent=1, default=dataclasses.asdict) + "\n")
