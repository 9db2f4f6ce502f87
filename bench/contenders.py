"""Turns an operator's case into a call of sternway, or of a peer, that is ready to be timed.

Each side gets its own copy of the inputs, in its own tensors. A framework's gradient is timed alone: the
forward pass runs once, and its graph is kept.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import harness
import numpy as np
import onednn
from harness import Call
from onednn import Array
from operator_cases import Case, Function, Shape, numpy_dtype

import sternway as sw


@functools.cache
def _normal_numbers() -> Array:
    # A prime count, so that no two rows are alike when the numbers repeat.
    return np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def normal(shape: Shape, seed: int) -> Array:
    """Repeats a stock of numbers, since drawing them all would take longer than the race."""
    stock = _normal_numbers()
    start = seed * 7919 % len(stock)
    return np.resize(np.concatenate([stock[start : start + math.prod(shape)], stock[:start]]), shape)


@dataclasses.dataclass(frozen=True)
class Inputs:
    xs: list[Array]
    out_grad: Array | None

    @classmethod
    def of(cls, case: Case) -> Inputs:
        xs = [normal(shape, seed) for seed, shape in enumerate(case.shapes)]
        if case.gradient is None:
            return cls(xs, None)
        shape = case.sternway(*(sw.empty(x.shape, device="meta") for x in xs)).shape
        return cls(xs, normal(shape, len(xs)))

    def rounded(self, case: Case, dtype: str) -> Inputs:
        def convert(x: Array) -> Array:
            return x.astype(numpy_dtype(dtype), copy=False)

        xs = [x if index in case.float32_inputs else convert(x) for index, x in enumerate(self.xs)]
        return Inputs(xs, None if self.out_grad is None else convert(self.out_grad))


def with_sternway(case: Case, inputs: Inputs) -> Call:
    xs = [sw.assign(x) for x in inputs.xs]
    if case.gradient is None or inputs.out_grad is None:
        return partial(case.sternway, *xs)
    return partial(case.gradient, *xs, case.sternway(*xs), sw.assign(inputs.out_grad))


def moved_bytes(case: Case, inputs: Inputs) -> int:
    """What the operator must read and write."""
    given = sum(x.nbytes for x in inputs.xs)
    if inputs.out_grad is None:
        return given + sum(np.asarray(y).nbytes for y in pieces(case.sternway(*map(sw.tensor, inputs.xs))))
    result = inputs.out_grad.nbytes
    return given + result + {"input": given, "result": result, "": 0}[case.gradient_reads]


def with_pytorch(function: Function, inputs: Inputs) -> Call:
    import torch

    def tensor(x: Array) -> Any:
        return torch.from_dlpack(sw.tensor(x)).clone()

    torch.set_num_threads(harness.thread_limit())
    xs = [tensor(x).requires_grad_(inputs.out_grad is not None) for x in inputs.xs]
    if inputs.out_grad is None:
        return partial(function, torch, *xs)
    y, y_grad = function(torch, *xs), tensor(inputs.out_grad)
    return lambda: torch.autograd.grad(y, xs, y_grad, retain_graph=True)[0]


def with_jax(function: Function, inputs: Inputs) -> Call:
    import jax

    xs = jax.device_put(inputs.xs)
    forward = jax.jit(partial(function, jax))
    if inputs.out_grad is None:
        return lambda: jax.block_until_ready(forward(*xs))
    pull_back, y_grad = jax.vjp(forward, *xs)[1], jax.device_put(inputs.out_grad)
    backward = jax.jit(lambda saved, grad: saved(grad)[0])
    return lambda: backward(pull_back, y_grad).block_until_ready()


def with_paddle(function: Function, inputs: Inputs) -> Call:
    import paddle

    def tensor(x: Array, stop_gradient: bool = True) -> Any:
        # Paddle reads uint16 as bfloat16.
        bits = x.view(np.uint16) if x.dtype.name == "bfloat16" else x
        return paddle.to_tensor(bits, stop_gradient=stop_gradient)

    paddle.device.set_device("cpu")
    xs = [tensor(x, inputs.out_grad is None) for x in inputs.xs]
    call: Call = partial(function, paddle, *xs)
    try:
        y = call()
        if inputs.out_grad is not None:
            y_grad = tensor(inputs.out_grad)
            call = partial(paddle.grad, y, xs, y_grad, retain_graph=True)
            if inputs.out_grad.dtype != np.float32:
                call()
    except RuntimeError as error:
        if re.search("kernel.* not registered", str(error)):
            raise NotImplementedError("Paddle's kernel") from error
        raise
    return call


FRAMEWORKS = {"PyTorch": with_pytorch, "JAX": with_jax, "Paddle": with_paddle}
PEERS = (*FRAMEWORKS, "oneDNN")


def with_peers(case: Case, inputs: Inputs) -> dict[str, Call]:
    """A peer may lack a kernel for half precision, and is then left out."""
    makers = {name: partial(FRAMEWORKS[name], function, inputs) for name, function in case.frameworks.items()}
    if case.onednn is not None and onednn.version() is not None:
        arrays = inputs.xs if inputs.out_grad is None else [*inputs.xs, inputs.out_grad]
        makers["oneDNN"] = partial(case.onednn, *arrays)
    calls = {}
    for name, make in makers.items():
        try:
            calls[name] = make()
        except NotImplementedError:
            if inputs.xs[0].dtype == np.float32:
                raise
    return calls


def pieces(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


def as_floats(result: Any) -> Array:
    """Any contender's result, with its pieces stacked."""

    def convert(piece: Any) -> Array:
        if hasattr(piece, "float"):  # PyTorch and Paddle, which have no NumPy form of bfloat16
            piece = piece.float().numpy()
        return np.asarray(piece).astype(np.float32, copy=False)

    arrays = [convert(piece) for piece in pieces(result)]
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
