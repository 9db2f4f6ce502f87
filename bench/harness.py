"""What the benchmarks share: options, thread limits, timing, comparison of answers and the report.

A script calls `parse_options`, then `limit_threads` before it imports a peer, then `measure` for
each case, and hands its rows to a `Report`.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import importlib.metadata
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import results
from numpy.typing import ArrayLike
from results import Goal as Goal
from results import Row as Row
from results import Timing as Timing
from results import verdict as verdict

Call = Callable[[], Any]

# Long enough that the clock and the first, cache-cold call of a fast contender do not count.
_SAMPLE_SECONDS = 0.02
# No swing of the machine could make a peer this many times behind another the fastest.
_HOPELESS = 8
_PAUSE_SECONDS = 0.005
_ALLOWED_CORES = sorted(os.sched_getaffinity(0))


@dataclasses.dataclass(frozen=True)
class Options:
    filter: str = ""
    rounds: int = 3
    seconds: float = 0.5
    json: Path | None = None
    threads: int = 1

    def selects(self, case: str) -> bool:
        return re.search(self.filter, case) is not None


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"is {text}, but must be at least 1")
    return int(text)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--filter", type=_pattern, default="", help="run the cases that match this regex")
    parser.add_argument("--rounds", type=_positive, default=Options.rounds, help="least rounds per case")
    parser.add_argument(
        "--seconds", type=float, default=Options.seconds, help="least time per case, in seconds"
    )
    parser.add_argument("--json", type=Path, help="keep the results in this file, beside other parts'")
    return parser


def parse_options(description: str | None, threaded: bool = False) -> Options:
    """A `threaded` script also takes `--threads`, since XLA's pools keep their size for a whole process."""
    parser = option_parser(description)
    if threaded:
        parser.add_argument("--threads", type=_positive, default=1, help="threads for every contender")
    return Options(**vars(parser.parse_args()))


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
    os.environ["FLAGS_paddle_num_threads"] = str(count)  # noqa: SIM112
    os.environ["KMP_BLOCKTIME"] = "5"  # in ms; `settle` would wait out the default of 200 at every turn
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):  # it may have just ended
            os.sched_setaffinity(int(thread), _ALLOWED_CORES[-count:])


def thread_limit() -> int:
    """The count last given to `limit_threads`."""
    return len(os.sched_getaffinity(0))


def _busy_threads() -> int:
    """Those that run, wait for a core or are held in the kernel. The caller is one."""
    count = 0
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it may have just ended
            count += (thread / "stat").read_text().rpartition(") ")[2].startswith(("R", "D"))
    return count


def settle(_: str = "") -> None:
    """Waits until the last contender's workers are idle, or they would take a core from the next.

    OpenMP's spin for a while. XLA's unmaps its scratch after the result is ready, even on one core.
    """
    for _pause in range(100):
        if _busy_threads() <= 1:
            return
        time.sleep(_PAUSE_SECONDS)


def _age_allocator() -> None:
    """glibc keeps freed blocks for reuse only up to the largest size yet freed, and at most 32 MiB.

    Freeing one of that size spares the peers page faults that a long-running program would not have.
    """
    np.empty(2**25 - 2**13, np.uint8)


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
    rivals: Iterable[Collection[str]] = (),
) -> dict[str, Timing]:
    """Times the calls in turns, so that a busy spell of the machine slows them all alike.

    Each runs once first, as a warm-up, and `check` gets those results by name; it raises if they
    disagree. `wait` blocks until queued work has finished, for calls that run on a device.
    `before_turn` gets the name of the call whose turn is next, and is not timed.
    `rivals` are groups of which only the fastest counts; one far behind in the first round is not run again.
    """
    _age_allocator()
    answers = {}
    for name, call in calls.items():
        before_turn(name)
        answers[name] = call()
    check(answers)
    del answers

    samples: dict[str, list[float]] = {name: [] for name in calls}
    running = dict(calls)
    rounds, deadline = 0, time.perf_counter() + options.seconds
    while rounds < options.rounds or time.perf_counter() < deadline:
        for name, call in running.items():
            before_turn(name)
            samples[name].append(_sample(call, wait))
        for group in rivals if rounds == 0 else ():
            first = {name: samples[name][0] for name in group if name in calls}
            for name, seconds in first.items():
                if seconds > max(_SAMPLE_SECONDS, _HOPELESS * min(first.values())):
                    del running[name]
        rounds += 1
    return {name: Timing.of(values) for name, values in samples.items()}


def copies(moved_bytes: int, name: str = "copy") -> dict[str, Call]:
    """Plain copies that read and write `moved_bytes` in all, into a reused buffer. The fastest one counts."""
    source = np.ones(moved_bytes // 2, np.uint8)
    target = np.ones_like(source)
    calls: dict[str, Call] = {name: functools.partial(np.copyto, target, source)}
    if thread_limit() > 1:
        import torch

        words = [torch.from_numpy(x[: len(x) // 4 * 4].view(np.float32)) for x in (target, source)]
        calls[f"{name}, threaded"] = functools.partial(torch.Tensor.copy_, *words)
    return calls


def fastest(times: Mapping[str, Timing], names: Iterable[str]) -> str:
    """Of those `names` that were timed."""
    return min((name for name in names if name in times), key=lambda name: times[name].median)


def copy_time(times: Mapping[str, Timing], name: str = "copy") -> Timing:
    return times[fastest(times, (name, f"{name}, threaded"))]


def largest_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """NaN if any difference is. It works in blocks, since full-size temporaries cost more than the race."""
    blocks = np.nditer(
        [np.asarray(actual), np.asarray(expected)],
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[np.float64, np.float64],
        casting="unsafe",
        buffersize=2**14,
    )
    return float(np.max([np.abs(got - wanted).max() for got, wanted in blocks], initial=0))


def require_close(what: str, actual: ArrayLike, expected: ArrayLike, tolerance: float) -> float:
    """Gives the largest error, or ends the run if it is over `tolerance` times the largest expected size."""
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.shape != wanted.shape:
        raise SystemExit(f"{what} has shape {got.shape}, but should have {wanted.shape}")
    error = largest_error(got, wanted)
    bound = tolerance * max(float(wanted.max(initial=0)), -float(wanted.min(initial=0)))
    if not error <= bound:  # written so that a NaN fails
        raise SystemExit(f"{what} is off by {error:.3g}, but may be off by at most {bound:.3g}")
    return error


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def watch_memory() -> Callable[[], int]:
    """Gives a function that tells the most bytes by which the resident memory has grown since now."""
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from what is resident
    before = _status_bytes("VmRSS")
    return lambda: _status_bytes("VmHWM") - before


def _processor() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()


def part_name(script: str, threads: int) -> str:
    return script if threads == 1 else f"{script}-{threads}"


class Report:
    """Prints the machine and Markdown tables, and keeps the same in the file given by `--json`.

    The header holds the versions of the installed `packages` and any further `facts`. In the file, a whole
    run replaces the script's earlier tables, and a filtered run only the rows that it measured.
    """

    def __init__(self, options: Options, packages: Iterable[str] = (), **facts: object) -> None:
        self._path = options.json
        self._part = part_name(Path(sys.argv[0]).stem, options.threads)
        earlier = {} if self._path is None else results.load(self._path).get(self._part, {})
        self._tables: dict[str, Any] = earlier.get("tables", {}) if options.filter else {}
        self._header: dict[str, object] = {
            "processor": _processor(),
            "host_cores": available_cores(),
            **facts,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in ("numpy", *packages)},
        }
        print("; ".join(f"{key.replace('_', ' ')} {value}" for key, value in self._header.items()))
        print("Times are medians, ± half the interquartile range.", flush=True)

    def table(self, title: str, rows: Iterable[Mapping[str, object]], notes: str = "") -> None:
        """A row maps column names to cells, its name first. Nothing is printed if there are no rows."""
        new = [dict(row) for row in rows]
        if not new:
            return
        print("", f"{title}. {notes}" if notes else title, "", results.markdown(new), sep="\n", flush=True)

        old = self._tables.get(title)
        self._tables[title] = {"notes": notes, "rows": results.merged(old["rows"], new) if old else new}
        if self._path is not None:
            part = {"machine": self._header, "tables": self._tables}
            results.save(self._path, results.load(self._path) | {self._part: part})
