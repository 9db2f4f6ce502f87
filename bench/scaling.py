"""How sternway's time and peak memory grow when one size is made ten times as large, on one thread."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import contenders
import ctc
import ctc_contenders
import harness
import numpy as np
import operator_cases
from harness import Call, Goal, Row
from operator_cases import Case

import sternway as sw

FACTOR = 10
# The usual size partly fits the last cache, and the large one does not.
MARGIN = 1.3
# Less than this is lost in the rounding of pages and of the kernel's counters.
LEAST_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Problem:
    call: Call
    check: Callable[[Any], object]
    work: int
    moved_bytes: int


@dataclasses.dataclass(frozen=True)
class Series:
    """A usual problem, and one for each size that grows. They are large, so each is made when needed."""

    name: str
    usual: Callable[[], Problem]
    grown: dict[str, Callable[[], Problem]]


def ctc_problem(case: ctc_contenders.Case) -> Problem:
    """The work is the logits plus the cells of the lattice. PyTorch checks the last sequence."""
    batch = ctc_contenders.Batch(dataclasses.replace(case, frames=1))
    batch.logits = contenders.normal((case.frames, case.batch, case.classes), 0)
    batch.frames *= case.frames

    def check(answer: Any) -> None:
        last = copy.copy(batch)
        last.logits, last.targets = batch.logits[:, -1:], batch.targets[-1:]
        last.frames, last.labels = batch.frames[-1:], batch.labels[-1:]
        loss, grad = map(np.asarray, answer)
        truth = ctc_contenders.with_pytorch(last, "float64")()
        ctc_contenders.compare(f"scaling {case}", (loss[-1:], grad[:, -1:]), truth, ctc.GRADIENT_BOUND)

    work = case.frames * case.batch * (case.classes + 2 * case.labels + 1)
    return Problem(ctc_contenders.with_sternway(batch), check, work, batch.moved_bytes())


def ctc_series(case: ctc_contenders.Case, *sizes: str) -> Series:
    fields = {"T": "frames", "B": "batch", "V": "classes", "L": "labels"}
    grown = {
        size: dataclasses.replace(case, **{fields[size]: FACTOR * getattr(case, fields[size])})
        for size in sizes
    }
    problems: dict[str, Any] = {size: partial(ctc_problem, large) for size, large in grown.items()}
    return Series(f"ctc_loss_and_grad {case}", partial(ctc_problem, case), problems)


def operator_problem(case: Case) -> Problem:
    """The work is the bytes that must move. Rows are independent, and PyTorch checks the last two."""
    inputs = contenders.Inputs.of(case)

    def last_rows(x: Any) -> Any:
        return x[-2:] if x is not None and len(x) == len(inputs.xs[0]) else x

    def check(answer: Any) -> None:
        last = contenders.Inputs([last_rows(x) for x in inputs.xs], last_rows(inputs.out_grad))
        expected = contenders.as_floats(contenders.with_pytorch(case.frameworks["PyTorch"], last)())
        ours = contenders.as_floats([np.asarray(piece)[-2:] for piece in contenders.pieces(answer)])
        harness.require_close(f"scaling {case.name}", ours, expected, case.tolerance)

    moved = contenders.moved_bytes(case, inputs)
    return Problem(contenders.with_sternway(case, inputs), check, moved, moved)


def operator_series(make: Callable[..., Iterable[Case]], **sizes: int) -> Iterator[Series]:
    grown = {size: list(make(**sizes | {size: FACTOR * extent})) for size, extent in sizes.items()}
    for index, case in enumerate(make(**sizes)):
        problems: dict[str, Any] = {size: partial(operator_problem, grown[size][index]) for size in sizes}
        yield Series(case.name, partial(operator_problem, case), problems)


def all_series() -> Iterator[Series]:
    # V and L each grow from a shape in which they make most of the work. T must leave room for 10 L.
    yield ctc_series(ctc_contenders.Case(500, 32, 32, 150), "T", "B")
    yield ctc_series(ctc_contenders.Case(2000, 4, 32, 150), "L")
    yield ctc_series(ctc_contenders.Case(150, 32, 1024, 20), "T", "B", "V")
    cases = operator_cases
    yield from operator_series(
        lambda rows, width: cases.reduction_cases((rows, width), -1), rows=4096, width=1024
    )
    yield from operator_series(
        lambda rows, frames: cases.frame_cases((rows, 160 * frames), 400, 160, False), rows=16, frames=1000
    )
    yield from operator_series(
        lambda rows, width, pieces: cases.joining_cases(pieces, (rows, width)), rows=4096, width=256, pieces=4
    )
    yield from operator_series(lambda length: [cases.cast_case(length, "bfloat16")], length=4 * 2**20)
    yield from operator_series(lambda rows: [cases.assign_case((rows, 1024))], rows=4096)
    yield from operator_series(lambda frames: [cases.ctc_loss_grad_case((frames, 32, 1024))], frames=150)


def peak_bytes(call: Call) -> int:
    """What one call adds to the resident memory at most, with no freed memory left for it to reuse."""
    sw.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    added_bytes = harness.watch_memory()
    _result = call()
    return max(added_bytes(), LEAST_BYTES)


def growth_row(name: str, size: str, usual: Problem, large: Problem, options: harness.Options) -> Row:
    def check(answers: dict[str, Any]) -> None:
        usual.check(answers["usual"])
        large.check(answers["large"])

    calls = {"usual": usual.call, "large": large.call}
    calls |= harness.copies(usual.moved_bytes, "usual copy") | harness.copies(large.moved_bytes, "large copy")
    usual_peak, large_peak = peak_bytes(usual.call), peak_bytes(large.call)
    times = harness.measure(calls, options, check)
    work, memory = large.work / usual.work, large_peak / usual_peak
    time = times["large"].median / times["usual"].median
    copy_time = times["large copy"].median / times["usual copy"].median
    return {
        "case": name,
        "size": size,
        "usual": times["usual"],
        "large": times["large"],
        "usual MiB": usual_peak / 2**20,
        "large MiB": large_peak / 2**20,
        "work grows": work,
        "time grows": time,
        "memory grows": memory,
        "copy time per byte grows": copy_time * usual.moved_bytes / large.moved_bytes,
        "time goal": Goal(f"time grows at most {MARGIN}x the work", MARGIN * work / time),
        "memory goal": Goal(f"memory grows at most {MARGIN}x the work", MARGIN * work / memory),
    }


def rows(options: harness.Options) -> Iterator[Row]:
    for series in all_series():
        if sizes := [size for size in series.grown if options.selects(f"scaling {series.name} {size}")]:
            usual = series.usual()
            for size in sizes:
                yield growth_row(series.name, size, usual, series.grown[size](), options)


def main() -> None:
    options = harness.parse_options(f"{__doc__} Cases have names like 'scaling assign [4096, 1024] rows'.")
    harness.limit_threads(1)
    sw.set_num_threads(1)
    report = harness.Report(options, ["torch"], instruction_set=sw.instruction_set(), sternway=sw.__version__)
    report.table(
        "growth",
        rows(options),
        f"'size' is made {FACTOR} times as large. sternway allocates, and the copy reuses a buffer.\n"
        "Memory is the peak of result and scratch, at least 1 MiB. Work is bytes, or logits plus cells.",
    )


if __name__ == "__main__":
    main()
