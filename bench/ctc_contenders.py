"""A CTC problem, and sternway and each peer as a call that solves it."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
import functools
import importlib.util
from pathlib import Path
from typing import Any

import harness
import numpy as np
from numpy.typing import NDArray

import sternway as sw


@dataclasses.dataclass(frozen=True)
class Case:
    frames: int
    batch: int
    classes: int
    labels: int
    uneven: bool = False
    scale: int = 1
    loss_only: bool = False

    def __str__(self) -> str:
        shape = f"{self.frames}, {self.batch}, {self.classes}, {self.labels}"
        shape += " uneven" * self.uneven + f" x{self.scale}" * (self.scale != 1)
        return shape + " loss only" * self.loss_only


class Batch:
    """Random logits [T, B, V] and targets [B, L] that have nothing to do with them."""

    def __init__(self, case: Case) -> None:
        random = np.random.default_rng(0)
        shape = (case.frames, case.batch, case.classes)
        self.logits = random.standard_normal(shape, np.float32) * np.float32(case.scale)
        self.targets = random.integers(1, case.classes, (case.batch, case.labels), np.int32)
        share = random.permutation(np.linspace(1, 0.3 if case.uneven else 1, case.batch))
        self.frames = np.ceil(share * case.frames).astype(np.int32)
        self.labels = np.ceil(share * case.labels).astype(np.int32)
        self.loss_only = case.loss_only

    def astype(self, dtype: Any) -> Batch:
        other = copy.copy(self)
        other.logits = self.logits.astype(dtype)
        return other

    def moved_bytes(self) -> int:
        """Padding is not read, but its gradient is written."""
        read = int(self.frames.sum()) * self.logits[0, 0].nbytes
        return read if self.loss_only else read + self.logits.nbytes


# Every contender gives the losses and the gradient, or with `loss_only` just the losses, in a sequence.


def with_sternway(batch: Batch) -> harness.Call:
    arguments = (batch.logits, batch.targets, batch.frames, batch.labels)
    if batch.loss_only:
        return lambda: [sw.ctc_loss(*arguments)]
    return lambda: sw.ctc_loss_and_grad(*arguments)


def with_pytorch(batch: Batch, dtype: str = "float32") -> harness.Call:
    import torch

    torch.set_num_threads(harness.thread_limit())
    logits = torch.tensor(batch.logits, dtype=getattr(torch, dtype), requires_grad=not batch.loss_only)
    targets, frames, labels = map(torch.tensor, (batch.targets, batch.frames, batch.labels))

    def call() -> Any:
        log_probs = logits.log_softmax(-1)
        loss = torch.nn.functional.ctc_loss(log_probs, targets, frames, labels, reduction="none")
        return [loss] if batch.loss_only else [loss.detach(), torch.autograd.grad(loss.sum(), logits)[0]]

    return call


def _padding(lengths: NDArray[np.int32], width: int) -> NDArray[np.bool_]:
    return np.arange(width) >= lengths[:, None]


def optax_arguments(batch: Batch) -> tuple[NDArray[Any], ...]:
    return (
        batch.logits.swapaxes(0, 1),
        _padding(batch.frames, len(batch.logits)).astype(np.float32),
        batch.targets,
        _padding(batch.labels, batch.targets.shape[1]).astype(np.float32),
    )


@functools.cache
def _jitted_optax(loss_only: bool) -> Any:
    """Kept, so that cases of one shape compile once."""
    import jax
    import optax  # type: ignore[import-untyped]

    def loss_and_grad(logits: Any, *rest: Any) -> Any:
        loss, pull_back = jax.vjp(lambda x: optax.ctc_loss(x, *rest), logits)
        return loss, pull_back(jax.numpy.ones_like(loss))[0]

    return jax.jit((lambda *arguments: [optax.ctc_loss(*arguments)]) if loss_only else loss_and_grad)


def with_optax(batch: Batch) -> harness.Call:
    """Gets its logits batch first, as it wants them, and so gives its gradient that way."""
    import jax

    arguments = jax.device_put(optax_arguments(batch), jax.devices("cpu")[0])
    compiled = _jitted_optax(batch.loss_only)
    return lambda: [result.block_until_ready() for result in compiled(*arguments)]


class _WarpCtcOptions(ctypes.Structure):
    # The thread count shares a union with a stream pointer. Location 0 is the CPU.
    _fields_ = (("location", ctypes.c_int), ("threads", ctypes.c_size_t), ("blank", ctypes.c_int))


def with_warp_ctc(batch: Batch) -> harness.Call:
    paddle = importlib.util.find_spec("paddle")
    if paddle is None or paddle.origin is None:
        raise SystemExit("warp-ctc comes from the paddlepaddle wheel, which is not installed")
    library = ctypes.CDLL(str(Path(paddle.origin).parent / "libs" / "libwarpctc.so"))
    _, count, classes = batch.logits.shape
    sizes = (batch.labels.ctypes, batch.frames.ctypes, classes, count)
    options = _WarpCtcOptions(threads=harness.thread_limit())

    workspace_bytes = ctypes.c_size_t()
    if status := library.get_workspace_size(*sizes, options, ctypes.byref(workspace_bytes)):
        raise SystemExit(f"warp-ctc's get_workspace_size gave status {status}")
    workspace = np.empty(workspace_bytes.value, np.uint8)
    targets = batch.targets[~_padding(batch.labels, batch.targets.shape[1])]
    loss, grad = np.empty(count, np.float32), np.zeros_like(batch.logits)
    before = (batch.logits.ctypes, None if batch.loss_only else grad.ctypes, targets.ctypes)

    def call() -> Any:
        if status := library.compute_ctc_loss(*before, *sizes, loss.ctypes, workspace.ctypes, options):
            raise SystemExit(f"warp-ctc's compute_ctc_loss gave status {status}")
        return [loss] if batch.loss_only else [loss, grad]

    return call


PEERS = {"PyTorch": with_pytorch, "optax": with_optax, "warp-ctc": with_warp_ctc}


def compare(what: str, answer: Any, truth: Any, bound: float | None, batch_first: bool = False) -> float:
    """Ends the run if the answer is off by more than `bound`, and gives the error of its last array."""
    for name, array, expected in zip(("loss", "gradient"), map(np.asarray, answer), truth, strict=False):
        array = array.swapaxes(0, 1) if batch_first and name == "gradient" else array
        if bound is None:
            error = harness.largest_error(array, expected)
        else:
            error = harness.require_close(f"{what}: the {name}", array, expected, bound)
    return error
