"""CTC from logits: speed against peers and a copy, the gain from a second thread, and accuracy."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import harness
import ml_dtypes
import numpy as np
from ctc_contenders import PEERS, Batch, Case, compare, with_optax, with_pytorch, with_sternway
from harness import Goal, Row, Timing

import sternway as sw

GRADIENT_BOUND = 1e-5
# bfloat16 keeps 8 bits of a gradient, so one rounding moves it by at most this share.
BFLOAT16_BOUND = 2**-8
# A peer must only show that it solves the same problem.
PEER_BOUND = 0.05
# optax rounds each log-probability to bfloat16, and the errors add up along a path.
HALF_PEER_BOUND = 0.25
LEAD_GOAL, COPY_GOAL, TWO_THREAD_GOAL, HESSIAN_GOAL, MASK_GOAL = 25, 1.3, 1.7, 4, 10
LARGE_ALPHABET = 1000
SHAPE = "T, B, V, L"


TYPICAL_CASES = [
    Case(150, 32, 28, 40),
    Case(500, 32, 32, 150),
    Case(2000, 4, 32, 600),
    Case(400, 32, 1024, 80),
    Case(150, 32, 5000, 20),
    Case(80, 128, 6625, 12),
]
# Short sequences, as in OCR, with the lead that each should have.
SHORT_CASES = {
    Case(25, 256, 37, 9): 15,
    Case(25, 256, 97, 8): 12,
    Case(50, 64, 11, 5): 18,
    Case(33, 100, 63, 7): 12,
    Case(40, 128, 97, 15, uneven=True): 12,
    Case(80, 48, 37, 21): 18,
}
SPEED_CASES = [
    *TYPICAL_CASES,
    *SHORT_CASES,
    Case(1000, 1, 32, 300),
    Case(400, 1, 1024, 80),
    Case(263, 13, 47, 71),
    Case(997, 3, 129, 211),
    Case(201, 7, 2503, 37),
    Case(500, 16, 32, 150, uneven=True),
    Case(200, 16, 1024, 40, uneven=True),
    Case(150, 32, 28, 40, scale=30),
    Case(200, 16, 1024, 40, scale=30),
    Case(150, 32, 28, 40, loss_only=True),
    Case(200, 16, 1024, 40, loss_only=True),
]
# optax compiles for seconds for each shape, dtype and thread count, so only some shapes run in them all.
BFLOAT16_CASES = [
    Case(150, 32, 28, 40),
    Case(400, 32, 1024, 80),
    Case(150, 32, 5000, 20),
    Case(25, 256, 97, 8),
    Case(150, 32, 28, 40, loss_only=True),
]
THREADED_CASES = [
    *BFLOAT16_CASES,
    Case(500, 32, 32, 150),
    Case(1000, 1, 32, 300),
    Case(400, 1, 1024, 80),
    Case(500, 16, 32, 150, uneven=True),
]
SPEED_UP_CASES = [
    *(case for case in SPEED_CASES if case.classes < 100 and not case.loss_only),
    Case(400, 1, 1024, 80),
    Case(400, 1, 5000, 40),
]
MASK_CASES = [*TYPICAL_CASES[:5], Case(25, 256, 37, 9), Case(50, 64, 11, 5)]
ACCURACY_CASES = [
    Case(frames, 1, 32, frames // 20, scale=scale)
    for frames in (200, 600, 2000, 6000, 20000)
    for scale in (1, 10, 100)
]


def speed_row(case: Case, ours: Timing, peers: dict[str, Timing], plain_copy: Timing) -> Row:
    lead = min(peer.median for peer in peers.values()) / ours.median
    copies = ours.median / plain_copy.median
    aim = SHORT_CASES.get(case, LEAD_GOAL)
    goal = Goal(f"{aim}x the peers", lead / aim)
    if case.classes >= LARGE_ALPHABET:
        goal = Goal(f"{goal.aim} or {COPY_GOAL} copies", max(goal.score, COPY_GOAL / copies))
    times = {"sternway": ours, **peers, "copy": plain_copy}
    return {SHAPE: str(case), **times, "times faster": lead, "copies": copies, "goal": goal}


def race(case: Case, options: harness.Options) -> dict[str, Row]:
    """A row for each table that the case has a place in."""
    batch = Batch(case)
    calls = {name: make(batch) for name, make in {"sternway": with_sternway, **PEERS}.items()}
    calls |= harness.copies(batch.moved_bytes())
    half = batch.astype(ml_dtypes.bfloat16) if case in BFLOAT16_CASES else None
    if half is not None:
        calls |= {"half sternway": with_sternway(half), "half optax": with_optax(half)}
        calls |= harness.copies(half.moved_bytes(), "half copy")
    errors: Row = {SHAPE: str(case)}

    def check(answers: dict[str, Any]) -> None:
        truth = [np.asarray(x) for x in with_pytorch(batch, "float64")()]
        errors["sternway"] = compare(f"{case}: sternway", answers["sternway"], truth, GRADIENT_BOUND)
        # On large logits a peer's answer may be wrong altogether, which the table of errors then shows.
        bound = PEER_BOUND if case.scale == 1 else None
        for name in PEERS:
            errors[name] = compare(f"{case}: {name}", answers[name], truth, bound, name == "optax")
        if half is not None:
            # Rounded logits are another problem, which the float32 kernel, just checked, solves.
            truth = [np.asarray(x) for x in with_sternway(half.astype(np.float32))()]
            for name, bound in (("sternway", BFLOAT16_BOUND), ("optax", HALF_PEER_BOUND)):
                errors[f"{name} in bfloat16"] = compare(
                    f"{case}: {name} in bfloat16", answers[f"half {name}"], truth, bound, name == "optax"
                )

    times = harness.measure(calls, options, check, before_turn=harness.settle)
    peers = {name: times[name] for name in PEERS}
    rows = {"float32": speed_row(case, times["sternway"], peers, harness.copy_time(times))}
    if half is not None:
        ours = times["half sternway"]
        peers = {"float32 peers": peers[harness.fastest(peers, PEERS)], "optax": times["half optax"]}
        rows["bfloat16"] = speed_row(case, ours, peers, harness.copy_time(times, "half copy"))
        if options.threads == 1:
            gain = times["sternway"].median / ours.median
            rows["bfloat16"] |= {
                "times float32's speed": gain,
                "half goal": Goal("no slower than float32", gain),
            }
    if options.threads == 1 and not case.loss_only:
        rows["errors"] = errors
    return rows


def thread_row(case: Case, options: harness.Options) -> Row:
    """`ceiling` is what this machine's second core adds to two calls that share nothing."""
    threads = {"one thread": 1, "two threads": 2, "two callers": 1}
    call, other = with_sternway(Batch(case)), with_sternway(Batch(case))
    repeats = max(1, 2_000_000 // (case.frames * case.batch * case.labels))  # outlasts a thread's start

    def repeat(work: harness.Call) -> None:
        for _ in range(repeats):
            work()

    def two_callers() -> None:
        helper = threading.Thread(target=repeat, args=(other,))
        helper.start()
        repeat(call)
        helper.join()

    def check(results: dict[str, Any]) -> None:
        for one, two in zip(results["one thread"], results["two threads"], strict=True):
            harness.require_close(f"{case}: the result on two threads", two, one, 0)

    calls = {"one thread": call, "two threads": call, "two callers": two_callers}
    times = harness.measure(calls, options, check, before_turn=lambda name: sw.set_num_threads(threads[name]))
    one = times["one thread"].median
    ceiling = 2 * repeats * one / times.pop("two callers").median
    gain = one / times["two threads"].median
    goal = Goal(f"{TWO_THREAD_GOAL}x one thread", gain / TWO_THREAD_GOAL)
    return {SHAPE: str(case), **times, "speed-up": gain, "ceiling": ceiling, "goal": goal}


def hessian_row(case: Case, options: harness.Options) -> Row:
    batch = Batch(case)
    labels = (batch.targets, batch.frames, batch.labels)
    vector = np.random.default_rng(1).standard_normal(batch.logits.shape, np.float32)
    calls = {
        "loss and gradient": with_sternway(batch),
        "Hessian times a vector": lambda: sw.ctc_loss_hvp(batch.logits, *labels, vector=vector),
    }
    row: Row = {SHAPE: str(case)}

    def check(answers: dict[str, Any]) -> None:
        step = 1e-4
        moved = (batch.logits + sign * step * vector.astype(np.float64) for sign in (1, -1))
        ahead, behind = (sw.ctc_loss_and_grad(x, *labels)[1].numpy() for x in moved)
        product, truth = answers["Hessian times a vector"][1], (ahead - behind) / (2 * step)
        row["error"] = harness.require_close(f"{case}: the product", product, truth, 1e-4)

    times = harness.measure(calls, options, check)
    cost = times["Hessian times a vector"].median / times["loss and gradient"].median
    return (
        row | times | {"times as long": cost, "goal": Goal(f"{HESSIAN_GOAL} gradients", HESSIAN_GOAL / cost)}
    )


def mask_row(case: Case, options: harness.Options) -> Row:
    """Each target's middle label has a score of -1e9 throughout, so every path crosses a mask."""
    batch = Batch(case)
    masked = batch.astype(np.float32)
    masked.logits[:, np.arange(case.batch), batch.targets[:, case.labels // 2]] = -1e9
    calls = {
        "no mask": with_sternway(batch),
        "masked": with_sternway(masked),
        "PyTorch": with_pytorch(masked),
    }
    row: Row = {SHAPE: str(case)}

    def check(answers: dict[str, Any]) -> None:
        # At -1e9 even float64 loses digits. A mask of -1e4 rules out the same paths.
        milder = masked.astype(np.float32)
        np.maximum(milder.logits, -1e4, out=milder.logits)
        truth = with_pytorch(milder, "float64")()[1]
        row["error"] = harness.require_close(
            f"{case}: the gradient", answers["masked"][1], truth, GRADIENT_BOUND
        )

    times = harness.measure(calls, options, check)
    cost = times["masked"].median / times["no mask"].median
    return row | times | {"times as long": cost, "goal": Goal(f"{MASK_GOAL}x no mask", MASK_GOAL / cost)}


def accuracy_row(case: Case) -> Row:
    batch = Batch(case)
    truth = np.asarray(with_pytorch(batch, "float64")()[1])
    ours, theirs = (
        harness.largest_error(np.asarray(make(batch)()[1]), truth) for make in (with_sternway, with_pytorch)
    )
    goal = Goal(f"an error of {GRADIENT_BOUND}", GRADIENT_BOUND / ours)
    return {
        SHAPE: str(case),
        "T": case.frames,
        "scale": case.scale,
        "sternway": ours,
        "PyTorch": theirs,
        "goal": goal,
    }


NOTES = {
    "float32": "Loss plus gradient. warp-ctc and the copy write into reused buffers; the others allocate.\n"
    "'uneven' lengths are 30% to 100% of the full ones, and 'x30' scales the logits.",
    "bfloat16": "The copy writes into a reused buffer; sternway and optax allocate.\n"
    "Only optax takes bfloat16, so the fastest float32 peer counts too, with nothing added for conversion.",
    "errors": "The largest gradient error of those calls, against PyTorch in float64.\n"
    "In bfloat16 it is against sternway's float32 gradient of the rounded logits.",
}


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'speed 150, 32, 28, 40', or threads, hessian or masks and a shape.",
        threaded=True,
    )

    def selected(section: str, cases: list[Case]) -> Iterator[Case]:
        return (case for case in cases if options.selects(f"{section} {case}"))

    harness.limit_threads(options.threads)
    sw.set_num_threads(options.threads)
    report = harness.Report(
        options,
        ("torch", "jax", "optax", "paddlepaddle"),
        threads=options.threads,
        instruction_set=sw.instruction_set(),
        sternway=sw.__version__,
    )
    cases = SPEED_CASES if options.threads == 1 else THREADED_CASES
    races = [race(case, options) for case in selected("speed", cases)]
    for title, notes in NOTES.items():
        report.table(title, (rows[title] for rows in races if title in rows), notes)
    if options.threads == 1:
        report.table(
            "accuracy",
            map(accuracy_row, selected("accuracy", ACCURACY_CASES)),
            "The largest float32 gradient error on long input, against PyTorch in float64.",
        )
        report.table(
            "Hessian",
            (hessian_row(case, options) for case in selected("hessian", TYPICAL_CASES)),
            "The error is against differences of the float64 gradient.",
        )
        report.table(
            "masks",
            (mask_row(case, options) for case in selected("masks", MASK_CASES)),
            "Every path crosses a score of -1e9.",
        )
    if options.threads == 2:
        report.table(
            "second thread",
            (thread_row(case, options) for case in selected("threads", SPEED_UP_CASES)),
            "sternway alone, with the same bits on two threads as on one.",
        )


if __name__ == "__main__":
    main()
