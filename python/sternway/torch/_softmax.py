"""softmax, log_softmax and logsumexp with PyTorch's argument names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sternway as sw
from sternway.torch._autograd import Backward, Kernel, gradient_operator, operator
from sternway.torch._bridge import check_input, run


def _empty_like(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _save_output(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.dim = inputs[1]
    ctx.no_grads = [None] * (len(inputs) - 1)


def _backward_from_output(name: str, function: Any) -> Backward:
    def kernel(y_grad: Tensor, y: Tensor, dim: int) -> Tensor:
        return run(function, (y, y_grad), y.shape, dim)

    gradient = gradient_operator(name, kernel, _empty_like)
    return lambda ctx, y_grad: (gradient(y_grad, *ctx.saved_tensors, ctx.dim), *ctx.no_grads)


def _run_softmax(x: Tensor, dim: int, safe: bool) -> Tensor:
    return run(sw.softmax, (x,), x.shape, dim, safe=safe)


def _run_log_softmax(x: Tensor, dim: int) -> Tensor:
    return run(sw.log_softmax, (x,), x.shape, dim)


def _normalisation(name: str, kernel: Kernel, gradient: Any) -> Kernel:
    backward = _backward_from_output(f"{name}_backward", gradient)
    return operator(name, kernel, _empty_like, _save_output, backward)


_softmax = _normalisation("softmax", _run_softmax, sw.softmax_grad)
_log_softmax = _normalisation("log_softmax", _run_log_softmax, sw.log_softmax_grad)


def _reduced_shape(x: Tensor, dims: Sequence[int], keepdim: bool) -> list[int]:
    rank = x.dim()
    kept = [bool(dims) and axis not in dims and axis - rank not in dims for axis in range(rank)]
    return [size if keep else 1 for size, keep in zip(x.shape, kept, strict=True) if keep or keepdim]


def _run_logsumexp(x: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    return run(sw.logsumexp, (x,), _reduced_shape(x, dims, keepdim), dims, keepdim)


def _run_logsumexp_grad(y_grad: Tensor, x: Tensor, y: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    return run(sw.logsumexp_grad, (x, y, y_grad), x.shape, dims, keepdim)


_logsumexp_grad = gradient_operator(
    "logsumexp_backward", _run_logsumexp_grad, lambda y_grad, x, *_: _empty_like(x)
)


def _save_both(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)
    ctx.options = inputs[1:]


_logsumexp = operator(
    "logsumexp",
    _run_logsumexp,
    lambda x, dims, keepdim: x.new_empty(_reduced_shape(x, dims, keepdim)),
    _save_both,
    lambda ctx, y_grad: (_logsumexp_grad(y_grad, *ctx.saved_tensors, *ctx.options), None, None),
)


def _prepared(op: str, x: Tensor, dtype: torch.dtype | None) -> Tensor:
    check_input(op, "input", x)
    if dtype is not None:
        return x.to(dtype)
    # PyTorch's autocast runs these three in float32 on CUDA, and leaves them alone on the CPU.
    if x.is_cuda and x.dtype in (torch.float16, torch.bfloat16) and torch.is_autocast_enabled("cuda"):
        return x.float()
    return x


def softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None, *, safe: bool = False) -> Tensor:
    """`torch.softmax`. With `safe`, a slice of -inf gives zeros and a zero gradient, not NaN."""
    return _softmax(_prepared("softmax", input, dtype), dim, safe)


def log_softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    """`torch.log_softmax`."""
    return _log_softmax(_prepared("log_softmax", input, dtype), dim)


def logsumexp(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """`torch.logsumexp`. No `dim` means all of them, and a slice of -inf has gradient 0."""
    x = _prepared("logsumexp", input, None)
    if not (x.is_floating_point() or x.is_complex()):
        x = x.to(torch.get_default_dtype())
    dims = [] if dim is None else list(dim) if isinstance(dim, (list, tuple, range)) else [dim]
    return _logsumexp(x, dims, keepdim)
