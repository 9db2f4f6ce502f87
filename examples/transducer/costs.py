"""Measures what a training step costs with each of several losses. Memory is read as Linux reports it."""

import copy
import ctypes
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

import sternway
from model import Transducer
from speech import Batch

Loss = Callable[[Transducer, Batch], Tensor]


def _megabytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


class _Trial:
    """Steps of a copy of the model. Its learning rate is 0, so that all trials keep the same weights."""

    def __init__(self, model: Transducer, loss: Loss) -> None:
        self._model, self._loss = copy.deepcopy(model).train(), loss
        self._optimiser = torch.optim.AdamW(self._model.parameters(), lr=0)
        self._model.joiner.register_forward_hook(self._count_nodes)
        self.differentiated_nodes = 0
        self.seconds: list[float] = []
        self.losses: list[float] = []

    def _count_nodes(self, _joiner: object, _inputs: object, logits: Tensor) -> None:
        if logits.requires_grad:
            self.differentiated_nodes += logits.shape[:-1].numel()

    def step(self, batch: Batch) -> None:
        start = time.perf_counter()
        loss = self._loss(self._model, batch)
        loss.backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.seconds.append(time.perf_counter() - start)
        self.losses.append(loss.item())

    def peak_megabytes(self, batch: Batch) -> float:
        """What one step adds to the resident memory, once the allocators have given back all that is free."""
        sternway.empty_cache()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
        before = _megabytes("VmRSS")
        self._loss(self._model, batch).backward()
        return _megabytes("VmHWM") - before


def compare(title: str, model: Transducer, losses: Mapping[str, Loss], batches: list[Batch]) -> None:
    """The losses take turns on the same batches, so that a busy machine slows them alike."""
    trials = {name: _Trial(model, loss) for name, loss in losses.items()}
    for batch in batches:
        for trial in trials.values():
            trial.step(batch)
    with torch.no_grad():
        nodes = sum(
            model.eval().encode(each)[0].shape[:2].numel() * (each.targets.shape[1] + 1) for each in batches
        )
    print(f"\n{title:24}{'loss':>10}{'step':>10}{'peak memory':>14}{'nodes in backward':>20}")
    for name, trial in trials.items():
        share = trial.differentiated_nodes / nodes
        print(
            f"{name:24}{statistics.mean(trial.losses):10.4f}{1000 * statistics.median(trial.seconds):7.0f} ms"
            f"{trial.peak_megabytes(batches[0]):11.0f} MB{share:20.1%}"
        )
    print(flush=True)
