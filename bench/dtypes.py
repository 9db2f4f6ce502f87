"""Complex and float8 values against their real twins on as many bytes, and against PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
from harness import Goal, Row

import sternway as sw

BYTES = 16 << 20
# Timing alone moves a ratio by this much.
TWIN_GOAL = 1.3
TWINS = {"complex64": "float32", "complex128": "float64", "float8_e4m3fn": "uint8"}
SIZES = {"complex64": 8, "complex128": 16, "float8_e4m3fn": 1, "float32": 4, "float64": 8, "uint8": 1}

Function = Callable[[Any], Any]


def cases(torch: Any) -> dict[str, tuple[tuple[int, ...], Function, Function]]:
    """The first two or three axes of the input, whose last takes up the bytes; our call; and PyTorch's."""

    def overlap_add(frames: Any) -> Any:
        return torch.ops.aten.unfold_backward(frames.mT, (16, (frames.shape[2] - 1) * 160 + 400), 1, 400, 160)

    return {
        "assign": ((1024,), sw.assign, torch.clone),
        "concat": ((1024,), lambda x: sw.concat([x, x], 1), lambda x: torch.cat([x, x], 1)),
        "frame": ((16,), lambda x: sw.frame(x, 400, 160), lambda x: x.unfold(1, 400, 160).mT.contiguous()),
        "overlap_add": ((16, 400), lambda x: sw.overlap_add(x, 160), overlap_add),
        "cast": ((1024,), lambda x: sw.cast(x, "float16"), lambda x: torch.real(x).half()),
        "logsumexp": ((1024,), lambda x: sw.logsumexp(x, 1), lambda x: x.logsumexp(1)),
    }


def values(leading: tuple[int, ...], dtype: str) -> sw.Tensor:
    shape = (*leading, BYTES // SIZES[dtype] // int(np.prod(leading)))
    real, imag = np.random.default_rng(0).random((2, *shape), np.float32)
    if dtype == "uint8":  # or all would be zeros, which some processors copy faster
        real *= 256
    return sw.cast(real + 1j * imag if "complex" in dtype else real, dtype)


def race(torch: Any, name: str, dtype: str, options: harness.Options) -> Row:
    leading, ours, theirs = cases(torch)[name]
    x, twin = values(leading, dtype), values(leading, TWINS[dtype])
    calls = {"sternway": functools.partial(ours, x), "its twin": functools.partial(ours, twin)}
    lacks_peer = "float8" in dtype and name == "overlap_add"
    peer_input = torch.from_dlpack(sw.cast(x, "float32") if lacks_peer else x)
    if not lacks_peer:
        calls["PyTorch"] = functools.partial(theirs, peer_input)

    def check(answers: dict[str, Any]) -> None:
        expected = sw.cast(theirs(peer_input), answers["sternway"].dtype)
        parts = (sw.cast(y, "complex128").numpy().view(np.float64) for y in (answers["sternway"], expected))
        harness.require_close(f"{name} of {dtype}", *parts, 1e-5)

    times = harness.measure(calls, options, check)
    ratio = times["sternway"].median / times["its twin"].median
    goal = Goal(f"{TWIN_GOAL}x {TWINS[dtype]}", TWIN_GOAL / ratio)
    return {"case": f"{name} {dtype}", **times, "times its twin's time": ratio, "goal": goal}


def main() -> None:
    options = harness.parse_options(__doc__)
    harness.limit_threads(1)
    import torch

    report = harness.Report(options, ("torch",), instruction_set=sw.instruction_set())
    chosen = [
        (name, dtype)
        for name in cases(torch)
        for dtype in TWINS
        if options.selects(f"{name} {dtype}") and (name != "logsumexp" or "complex" in dtype)
    ]
    report.table(
        "dtypes", (race(torch, name, dtype, options) for name, dtype in chosen), "Each input has 16 MiB."
    )


if __name__ == "__main__":
    main()
