"""The OpenCL plug-in beside the CPU kernels, and its CTC beside PyTorch's, at equal core counts."""

from __future__ import annotations

import dataclasses
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ctc
import ctc_contenders
import harness
import numpy as np
from harness import Row

import sternway as sw

DEVICE = "opencl:0"
# Sums of a thousand float32 terms, taken in different orders; and one rounding to bfloat16.
TOLERANCES = {"float32": 2e-5, "bfloat16": 2**-7}


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    shapes: Sequence[tuple[int, ...]]
    function: Callable[..., Any]
    dtype: str = "float32"


def slice_cases(shape: tuple[int, ...], axis: int, dtype: str = "float32") -> Iterator[Case]:
    reduced = shape[:axis] + shape[axis + 1 :]
    for name, shapes in {
        "softmax": [shape],
        "softmax_grad": [shape, shape],
        "log_softmax": [shape],
        "log_softmax_grad": [shape, shape],
        "logsumexp": [shape],
        "logsumexp_grad": [shape, reduced, reduced],
    }.items():
        operator = getattr(sw, name)
        yield Case(f"{name} {list(shape)} axis {axis}", shapes, lambda *x, f=operator: f(*x, axis), dtype)


def frame_cases(frames_first: bool) -> Iterator[Case]:
    signal = (32, 48000)
    frames = (32, 298, 400) if frames_first else (32, 400, 298)
    where = f"{list(signal)} 400/160" + " frames first" * frames_first
    options = {"frames_first": frames_first}
    yield Case(f"frame {where}", [signal], lambda x: sw.frame(x, 400, 160, **options))
    yield Case(f"frame_grad {where}", [signal, frames], lambda *x: sw.frame_grad(*x, 400, 160, **options))
    yield Case(f"overlap_add {where}", [frames], lambda x: sw.overlap_add(x, 160, **options))


OPERATOR_CASES = [
    *slice_cases((4096, 1024), 1),
    *slice_cases((131072, 29), 1),
    *slice_cases((32, 256, 256), 1),
    *slice_cases((4096, 1024), 1, "bfloat16"),
    *frame_cases(frames_first=False),
    *frame_cases(frames_first=True),
    Case("concat 4 of [4096, 256] axis 1", [(4096, 256)] * 4, lambda *xs: sw.concat(xs, 1)),
    Case("split [4096, 1024] in 4 axis 1", [(4096, 1024)], lambda x: sw.split(x, 4, 1)),
    *(
        Case(f"cast [4096, 1024] to {dtype}", [(4096, 1024)], lambda x, to=dtype: sw.cast(x, to))
        for dtype in ("bfloat16", "float16", "int64")
    ),
    Case("assign [4096, 1024]", [(4096, 1024)], sw.assign),
]


def on_host(result: Any) -> Any:
    if isinstance(result, sw.Tensor):
        return sw.cast(result.to("cpu"), "float64").numpy()
    return np.stack([on_host(piece) for piece in result])


def finished(call: harness.Call) -> harness.Call:
    """A call on the device counts only when its work is done, as one on the CPU does."""

    def wait_for() -> Any:
        result = call()
        sw.synchronize(DEVICE)
        return result

    return wait_for


def operator_row(case: Case, options: harness.Options) -> Row:
    random = np.random.default_rng(0)
    host = [sw.tensor(random.standard_normal(shape, np.float32), case.dtype) for shape in case.shapes]
    if case.name.startswith("logsumexp_grad"):
        host[1] = sw.logsumexp(host[0], 1)
    device = [x.to(DEVICE) for x in host]

    def check(results: dict[str, Any]) -> None:
        harness.require_close(
            case.name, on_host(results["OpenCL"]), on_host(results["CPU kernel"]), TOLERANCES[case.dtype]
        )

    calls = {"OpenCL": finished(lambda: case.function(*device)), "CPU kernel": lambda: case.function(*host)}
    times = harness.measure(calls, options, check, before_turn=harness.settle)
    ratio = times["OpenCL"].median / times["CPU kernel"].median
    return {"operator": f"{case.name} {case.dtype}", **times, "OpenCL / CPU kernel": ratio}


def ctc_row(case: ctc_contenders.Case, options: harness.Options) -> Row:
    batch = ctc_contenders.Batch(case)
    logits = sw.tensor(batch.logits, device=DEVICE)
    arguments = (logits, batch.targets, batch.frames, batch.labels)
    calls = {
        "OpenCL": finished(
            lambda: [sw.ctc_loss(*arguments)] if case.loss_only else sw.ctc_loss_and_grad(*arguments)
        ),
        "CPU kernel": ctc_contenders.with_sternway(batch),
        "PyTorch": ctc_contenders.with_pytorch(batch),
    }

    def check(results: dict[str, Any]) -> None:
        truth = ctc_contenders.with_pytorch(batch, "float64")()
        for name in ("OpenCL", "CPU kernel"):
            for got, wanted in zip(results[name], truth, strict=True):
                harness.require_close(f"{case}: a result of {name}", on_host(got), wanted, ctc.GRADIENT_BOUND)

    times = harness.measure(calls, options, check, before_turn=harness.settle)
    lead = times["PyTorch"].median / times["OpenCL"].median
    return {
        ctc.SHAPE: str(case),
        **times,
        "OpenCL / CPU kernel": times["OpenCL"].median / times["CPU kernel"].median,
        "times faster than PyTorch": lead,
        "goal": harness.Goal("faster than PyTorch", lead),
    }


def built_plugin() -> str:
    root = Path(__file__).resolve().parent.parent
    done = subprocess.run(["make", "-s", "-C", root, "opencl"], stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.splitlines()[-1]


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'ctc 150, 32, 28, 40' and 'softmax [4096, 1024] axis 1'.",
        threaded=True,
    )
    library = built_plugin()
    cores = options.threads
    harness.limit_threads(cores)
    # PoCL's two names for the size of its pool, before and since version 4.
    os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["POCL_CPU_MAX_CU_COUNT"] = str(cores)
    sw.set_num_threads(cores)
    sw.load_plugin(library)

    report = harness.Report(
        options, ("torch",), threads=cores, instruction_set=sw.instruction_set(), sternway=sw.__version__
    )
    report.table(
        f"CTC loss plus gradient from float32 logits, on {DEVICE} and on the CPU",
        (ctc_row(case, options) for case in ctc.SPEED_CASES if options.selects(f"ctc {case}")),
    )
    report.table(
        "The other operators, with their inputs already on the device",
        (operator_row(case, options) for case in OPERATOR_CASES if options.selects(case.name)),
    )


if __name__ == "__main__":
    main()
