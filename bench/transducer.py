"""The transducer losses from float32 logits, and the joint loss, against their peers."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from typing import Any, NamedTuple

import harness
import numpy as np
from harness import Goal, Row

import sternway as sw

SHAPE = "B, T, U, V"
GRADIENT_BOUND = 1e-5
# A peer must only show that it solves the same problem.
PEER_BOUND = 0.02
LARGE_ALPHABET = 500
LEAD_GOAL, SMALL_ALPHABET_LEAD_GOAL, ROW_WORK_GOAL, TWO_THREAD_GOAL = 50, 20, 1.15, 1.7
JOINT_GOALS = {"random": 3.5, "sharp": 6.5}
JOINT_MEMORY_GOAL = 300e6
JOINER_WIDTH = 512
DURATIONS = [0, 1, 2, 3, 4]


class Case(NamedTuple):
    batch: int
    frames: int
    labels: int
    classes: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))


RNNT_CASES = [
    Case(8, 150, 40, 28),
    Case(4, 400, 90, 500),
    Case(4, 235, 70, 1025),
    Case(2, 150, 20, 5000),
    Case(5, 173, 33, 131),
]
TDT_CASES = [Case(8, 150, 40, 28), Case(2, 235, 70, 1025)]
THREADED_CASES = [*RNNT_CASES, *(case._replace(batch=1) for case in RNNT_CASES)]
JOINT_CASES = [Case(1, 400, 90, 500), Case(8, 150, 40, 28)]
MEMORY_CASE = Case(30, 443, 105, 500)


def random_labels(case: Case) -> tuple[Any, Any, Any]:
    """Targets and both lengths. The blank is class 0."""
    targets = np.random.default_rng(0).integers(1, case.classes, (case.batch, case.labels), np.int32)
    return targets, np.full(case.batch, case.frames, np.int32), np.full(case.batch, case.labels, np.int32)


def random_logits(case: Case, durations: int = 0) -> Any:
    shape = (case.batch, case.frames, case.labels + 1, case.classes + durations)
    return np.random.default_rng(1).standard_normal(shape, np.float32)


# Every contender gives the losses and the gradient of their sum.


def with_torch(loss_of: Any, logits: Any, labels: tuple[Any, ...]) -> harness.Call:
    import torch

    leaf, rest = torch.tensor(logits, requires_grad=True), list(map(torch.tensor, labels))

    def call() -> Any:
        loss = loss_of(leaf, *rest, reduction="none")
        return loss.detach(), torch.autograd.grad(loss.sum(), leaf)[0]

    return call


def with_paddle(logits: Any, labels: tuple[Any, ...]) -> harness.Call:
    import paddle

    leaf, rest = paddle.to_tensor(logits, stop_gradient=False), list(map(paddle.to_tensor, labels))

    def call() -> Any:
        log_probs = paddle.nn.functional.log_softmax(leaf)
        loss = paddle.nn.functional.rnnt_loss(log_probs, *rest, fastemit_lambda=0.0, reduction="none")
        return loss.detach(), paddle.grad(loss.sum(), leaf)[0]

    return call


def race(case: Case, loss: Any, logits: Any, peers: dict[str, harness.Call], options: harness.Options) -> Row:
    """Our `loss` against its peers, and then against our own logsumexp with its gradient."""
    ours = functools.partial(loss, logits, *random_labels(case))
    upstream = np.ones(logits.shape[:-1], np.float32)

    def check(answers: dict[str, Any]) -> None:
        truth = loss(logits.astype(np.float64), *random_labels(case))
        for name, answer in answers.items():
            for part, got, expected in zip(("loss", "gradient"), answer, truth, strict=True):
                harness.require_close(
                    f"{case}: {name}'s {part}", got, expected, PEER_BOUND if name in peers else GRADIENT_BOUND
                )

    # A peer's call can take half a minute, so a case that outlasts `options.seconds` has one round.
    times = harness.measure(
        {"sternway": ours, **peers}, dataclasses.replace(options, rounds=1), check, before_turn=harness.settle
    )
    rows = {"loss": ours, "rows": lambda: sw.logsumexp_grad(logits, sw.logsumexp(logits, -1), upstream, -1)}
    own = harness.measure(rows, dataclasses.replace(options, seconds=4 * options.seconds), lambda _: None)
    return {
        SHAPE: str(case),
        **times,
        "times faster": times[harness.fastest(times, peers)].median / times["sternway"].median,
        "times logsumexp's time": own["loss"].median / own["rows"].median,
    }


def rnnt_row(case: Case, options: harness.Options) -> Row:
    import torchaudio

    logits, labels = random_logits(case), random_labels(case)
    peers = {
        "torchaudio": with_torch(functools.partial(torchaudio.functional.rnnt_loss, blank=0), logits, labels),
        "Paddle": with_paddle(logits, labels),
    }
    row = race(case, sw.rnnt_loss_and_grad, logits, peers, options)
    lead = LEAD_GOAL if case.classes >= LARGE_ALPHABET else SMALL_ALPHABET_LEAD_GOAL
    row["goal"] = Goal(f"{lead}x the peers", row["times faster"] / lead)
    if case.classes >= LARGE_ALPHABET:
        row["row goal"] = Goal(
            f"{ROW_WORK_GOAL}x logsumexp's time", ROW_WORK_GOAL / row["times logsumexp's time"]
        )
    return row


def tdt_row(case: Case, options: harness.Options) -> Row:
    from transformers.loss.loss_tdt import tdt_loss

    def theirs(logits: Any, *labels: Any, reduction: str) -> Any:
        return tdt_loss(
            logits[..., : case.classes],
            logits[..., case.classes :],
            *labels,
            0,
            DURATIONS,
            reduction=reduction,
        )

    logits = random_logits(case, len(DURATIONS))
    peers = {"transformers": with_torch(theirs, logits, random_labels(case))}
    return race(case, functools.partial(sw.tdt_loss_and_grad, durations=DURATIONS), logits, peers, options)


def thread_row(case: Case, options: harness.Options) -> Row:
    call = functools.partial(sw.rnnt_loss_and_grad, random_logits(case), *random_labels(case))
    threads = {"one thread": 1, "two threads": 2}

    def check(answers: dict[str, Any]) -> None:
        for one, two in zip(*answers.values(), strict=True):
            harness.require_close(f"{case}: the result on two threads", two, one, 0)

    longer = dataclasses.replace(options, seconds=4 * options.seconds)
    times = harness.measure(
        dict.fromkeys(threads, call),
        longer,
        check,
        before_turn=lambda name: sw.set_num_threads(threads[name]),
    )
    gain = times["one thread"].median / times["two threads"].median
    return {
        SHAPE: str(case),
        **times,
        "speed-up": gain,
        "goal": Goal(f"{TWO_THREAD_GOAL}x one thread", gain / TWO_THREAD_GOAL),
    }


def joint_row(case: Case, posteriors: str, options: harness.Options) -> Row:
    from joint_steps import JointSteps

    steps = JointSteps(case, JOINER_WIDTH, sharp=posteriors == "sharp")
    calls = {
        "joint loss": steps.joint,
        "joiner and torchaudio": steps.torchaudio,
        "joiner and rnnt_loss": steps.plain,
    }
    row: Row = {SHAPE: str(case), "posteriors": posteriors}

    def check(answers: dict[str, Any]) -> None:
        truth = answers["joiner and rnnt_loss"]
        row["gradient error"] = steps.require_close(
            f"{case}: the joint loss", answers["joint loss"], truth, GRADIENT_BOUND
        )
        steps.require_close(f"{case}: torchaudio", answers["joiner and torchaudio"], truth, PEER_BOUND)

    times = harness.measure(calls, options, check, before_turn=harness.settle)
    lead = times["joiner and torchaudio"].median / times["joint loss"].median
    row |= {**times, "times faster": lead, "nodes in backward": f"{steps.share_of_nodes():.1%}"}
    if case.classes >= LARGE_ALPHABET:
        row["goal"] = Goal(f"{JOINT_GOALS[posteriors]}x torchaudio", lead / JOINT_GOALS[posteriors])
    return row


def memory_row(case: Case) -> Row:
    from joint_steps import JointSteps

    JointSteps(case._replace(batch=1), JOINER_WIDTH).joint()  # loads the libraries
    steps = JointSteps(case, JOINER_WIDTH)
    sw.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    growth = harness.watch_memory()
    steps.joint()
    logits = 4 * case.batch * case.frames * (case.labels + 1) * case.classes
    goal = Goal(f"{JOINT_MEMORY_GOAL / 1e6:.0f} MB", JOINT_MEMORY_GOAL / growth())
    return {
        SHAPE: str(case),
        "the logits alone, MB": logits / 1e6,
        "joint loss, MB": growth() / 1e6,
        "goal": goal,
    }


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'rnnt 8, 150, 40, 28', 'tdt ...', 'joint ...', 'memory ...' "
        "and 'threads ...'.",
        threaded=True,
    )

    def selected(section: str, cases: list[Case]) -> list[Case]:
        return [case for case in cases if options.selects(f"{section} {case}")]

    harness.limit_threads(options.threads)
    sw.set_num_threads(options.threads)
    report = harness.Report(
        options,
        ("torch", "torchaudio", "paddlepaddle", "transformers"),
        threads=options.threads,
        instruction_set=sw.instruction_set(),
        sternway=sw.__version__,
    )
    if options.threads > 1:
        report.table(
            "A second thread",
            (thread_row(case, options) for case in selected("threads", THREADED_CASES)),
            "RNN-T loss plus gradient, with the same bits on two threads as on one.",
        )
        return
    report.table(
        "RNN-T",
        (rnnt_row(case, options) for case in selected("rnnt", RNNT_CASES)),
        "Loss plus gradient. Paddle's time includes the log_softmax that it needs.",
    )
    report.table(
        "TDT",
        (tdt_row(case, options) for case in selected("tdt", TDT_CASES)),
        f"Loss plus gradient, with durations {DURATIONS}.",
    )
    report.table(
        "Joint loss",
        (
            joint_row(case, posteriors, options)
            for case in selected("joint", JOINT_CASES)
            for posteriors in JOINT_GOALS
        ),
        f"Forward and backward of the joiner Linear(tanh(e + p)) of width {JOINER_WIDTH}, and of the loss.",
    )
    report.table(
        "Memory of the joint loss",
        map(memory_row, selected("memory", [MEMORY_CASE])),
        "What one forward and backward pass adds to the peak resident memory.",
    )


if __name__ == "__main__":
    main()
