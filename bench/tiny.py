"""What a call on 8 floats costs, from Python and from C++."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import contenders
import harness
import numpy as np
import operator_cases
from harness import Goal, Row, Timing

import sternway as sw

PYTHON_GOAL, CXX_GOAL = 2e-6, 0.3e-6
# Built from call_overhead.cpp, in the same build folder as the package.
PROGRAM = Path(sw.__file__).parents[2] / "bench" / "call_overhead"
CXX_OPERATORS = ("softmax", "softmax_grad", "logsumexp", "frame", "concat", "cast", "assign")
CXX_LEAST_ROUNDS = 5

X = np.linspace(-1, 1, 8, dtype=np.float32)
# sternway's arguments, and PyTorch's call on a tensor of its own.
PYTHON_OPERATORS: dict[str, tuple[tuple[Any, ...], Callable[[Any, Any], harness.Call]]] = {
    "softmax": ((X, -1), lambda torch, x: partial(torch.softmax, x, -1)),
    "softmax_grad": ((X, X), lambda torch, x: partial(torch._softmax_backward_data, x, x, -1, x.dtype)),
    "logsumexp": ((X, -1), lambda torch, x: partial(torch.logsumexp, x, -1)),
    "frame": ((X, 4, 2, 0), lambda torch, x: partial(torch.unfold_copy, x, 0, 4, 2)),
    "concat": (([X, X],), lambda torch, x: partial(torch.cat, [x, x])),
    "cast": ((X, "float64"), lambda torch, x: partial(x.to, torch.float64)),
    "assign": ((X,), lambda torch, x: x.clone),
}


def python_row(name: str, options: harness.Options) -> Row:
    import torch

    arguments, peer = PYTHON_OPERATORS[name]
    ours = partial(getattr(sw, name), *arguments)
    calls: dict[str, harness.Call] = {
        "sternway": ours,
        "with out": partial(ours, out=np.empty_like(np.asarray(ours()))),
        "PyTorch": peer(torch, torch.tensor(X)),
    }

    def check(answers: dict[str, Any]) -> None:
        *results, expected = map(contenders.as_floats, answers.values())
        for result in results:
            harness.require_close(f"tiny {name}", result, expected, operator_cases.TOLERANCE)

    times = harness.measure(calls, options, check)
    goal = Goal(f"{PYTHON_GOAL * 1e6:g} us", PYTHON_GOAL / times["sternway"].median)
    return {"case": name, **times, "goal": goal}


def run_program(names: list[str], options: harness.Options) -> dict[str, Any]:
    if not PROGRAM.exists():
        raise SystemExit(f"{PROGRAM} is missing; build the target call_overhead")
    flags = {
        "filter": f"^({'|'.join(names)})/",
        "repetitions": max(options.rounds, CXX_LEAST_ROUNDS),
        "min_time": 0.03,
        "enable_random_interleaving": "true",
        "format": "json",
    }
    command = [str(PROGRAM), *(f"--benchmark_{flag}={value}" for flag, value in flags.items())]
    output: dict[str, Any] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for run in output["benchmarks"]:
        if run.get("error_occurred"):
            raise SystemExit(f"tiny {run['name']}: {run['error_message']}")
    return output


def cxx_row(name: str, runs: list[dict[str, Any]]) -> Row:
    new, out = (
        [run for run in runs if run["name"] == f"{name}/{way}" and run["run_type"] == "iteration"]
        for way in ("new", "out")
    )
    allocating, with_out = (Timing.of([run["real_time"] * 1e-9 for run in way]) for way in (new, out))
    allocations = max(run["allocations"] for run in out)
    return {
        "case": name,
        "sternway": allocating,
        "with out": with_out,
        "heap allocations": allocations,
        "goal": Goal(f"{CXX_GOAL * 1e6:g} us with out", CXX_GOAL / with_out.median),
        "heap goal": Goal("no allocation with out", 1 / (1 + allocations)),
    }


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'tiny Python cast' and 'tiny C++ cast'."
    )
    harness.limit_threads(1)
    sw.set_num_threads(1)
    names = [name for name in CXX_OPERATORS if options.selects(f"tiny C++ {name}")]
    output = run_program(names, options) if names else None
    compiler = {} if output is None else {"compiler": output["context"]["compiler"]}
    report = harness.Report(
        options, ["torch"], instruction_set=sw.instruction_set(), sternway=sw.__version__, **compiler
    )
    report.table(
        "Python",
        (python_row(name, options) for name in PYTHON_OPERATORS if options.selects(f"tiny Python {name}")),
        "sternway takes a NumPy array and PyTorch its own tensor. Both allocate, except 'with out'.",
    )
    if output is not None:
        rows = (cxx_row(name, output["benchmarks"]) for name in names)
        report.table(
            "C++", rows, "The call allocates its result, except 'with out', whose heap use is counted."
        )


if __name__ == "__main__":
    main()
