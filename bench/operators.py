"""The memory-bound operators in float32 and half precision, against peers and against a plain copy."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import contenders
import harness
import onednn
import operator_cases
from contenders import PEERS, Inputs
from harness import Call, Goal, Row, Timing
from operator_cases import Case

import sternway as sw

LEAD_GOAL, COPY_GOAL = 2, 1.3
# Rounding an input near 5 to bfloat16 moves its exponential by 2%; the result is rounded too.
HALF_TOLERANCE = 0.05
RACED_DTYPES: Sequence[str] = ("float32", "bfloat16")

NOTES = (
    "oneDNN and the copy write into reused buffers; sternway and the others allocate.\n"
    "The copy moves as many bytes as the operator must read and write. '-' has no such kernel or was not\n"
    "run, and a peer with no ± was so far behind another that it was timed once."
)


def speed_goal(case: Case, times: dict[str, Timing], threads: int) -> Goal:
    ours = times["sternway"].median
    lead = times[harness.fastest(times, PEERS)].median / ours
    if threads > 1 or lead < 1 <= COPY_GOAL * times["copy"].median / ours:
        return Goal("no slower than a peer", lead)
    if case.lead_on_pytorch is not None:
        score = times["PyTorch"].median / ours / case.lead_on_pytorch
        return Goal(f"{case.lead_on_pytorch}x PyTorch", min(score, lead))
    score = max(lead / LEAD_GOAL, COPY_GOAL * times["copy"].median / ours)
    return Goal(f"{LEAD_GOAL}x the peers or {COPY_GOAL} copies", min(score, lead))


def race(case: Case, raced: Sequence[str], options: harness.Options) -> dict[str, Row]:
    """A row for each dtype, with peers in the `raced` ones. All take turns, so dtypes can be compared too."""
    dtypes = [dtype for dtype in case.dtypes if dtype in raced or options.threads == 1]
    exact = Inputs.of(case)
    calls: dict[str, Call] = {}
    for dtype in dtypes:
        inputs = exact.rounded(case, dtype)
        entries = {"sternway": contenders.with_sternway(case, inputs)}
        if dtype in raced:
            entries |= harness.copies(contenders.moved_bytes(case, inputs))
            entries |= contenders.with_peers(case, inputs)
        calls |= {f"{dtype} {name}": call for name, call in entries.items()}

    def check(answers: dict[str, Any]) -> None:
        ours = contenders.as_floats(answers.pop("float32 sternway"))
        for name, answer in answers.items():
            if "copy" not in name:
                tolerance = case.tolerance if name.startswith("float32") else HALF_TOLERANCE
                harness.require_close(f"{case.name}: {name}", contenders.as_floats(answer), ours, tolerance)

    rivals = [[f"{dtype} {peer}" for peer in PEERS] for dtype in raced]
    all_times = harness.measure(calls, options, check, before_turn=harness.settle, rivals=rivals)
    rows = {}
    for dtype in dtypes:
        prefix = f"{dtype} "
        times = {name.removeprefix(prefix): t for name, t in all_times.items() if name.startswith(prefix)}
        ours = times["sternway"].median
        row: Row = {"case": case.name, "sternway": times["sternway"]}
        if dtype in raced:
            times["copy"] = harness.copy_time(times)
            row |= {name: times.get(name) for name in (*PEERS, "copy")}
            row["times faster"] = times[harness.fastest(times, PEERS)].median / ours
            row["copies"] = ours / times["copy"].median
            row["goal"] = speed_goal(case, times, options.threads)
        if dtype != "float32" and options.threads == 1:
            gain = all_times["float32 sternway"].median / ours
            row |= {"times float32's speed": gain, "half goal": Goal("no slower than float32", gain)}
        rows[dtype] = row
    return rows


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'softmax [4096, 1024] axis -1'.", threaded=True
    )
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")  # or JAX's int64 would have 32 bits
    harness.limit_threads(options.threads)
    sw.set_num_threads(options.threads)
    report = harness.Report(
        options,
        ("torch", "jax", "paddlepaddle"),
        threads=options.threads,
        instruction_set=sw.instruction_set(),
        sternway=sw.__version__,
        oneDNN=onednn.version() or "2 is not installed",
    )
    cases = [(case, RACED_DTYPES) for case in operator_cases.main_cases()]
    if options.threads == 1:
        cases += [(case, RACED_DTYPES) for case in operator_cases.further_cases()]
        cases += [(case, RACED_DTYPES[:1]) for case in operator_cases.odd_cases()]
    cases.sort(key=lambda entry: entry[0].operator)
    races = [race(case, raced, options) for case, raced in cases if options.selects(case.name)]
    for dtype in (*RACED_DTYPES, "float16"):
        notes = NOTES if dtype in RACED_DTYPES else "sternway allocates its result."
        report.table(dtype, (rows[dtype] for rows in races if dtype in rows), notes)


if __name__ == "__main__":
    main()
