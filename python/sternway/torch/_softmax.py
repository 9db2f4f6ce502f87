"""softmax, log_softmax and logsumexp with PyTorch's argument names."""

from collections.abc import Sequence

import torch
from torch import Tensor

import sternway as sw
from sternway.torch._bridge import check_input
from sternway.torch._operator import Operator, Spec, like

_softmax = Operator(
    "softmax(Tensor x, SymInt dim, bool safe) -> Tensor",
    lambda x, dim, safe, out: sw.softmax(x, dim, safe=safe, out=out),
    like,
    save=lambda y, x, dim, safe: (y, dim),
    backward=Operator(
        "softmax_backward(Tensor y_grad, Tensor y, SymInt dim) -> Tensor",
        lambda y_grad, y, dim, out: sw.softmax_grad(y, y_grad, dim, out=out),
        like,
    ),
)

_log_softmax = Operator(
    "log_softmax(Tensor x, SymInt dim) -> Tensor",
    lambda x, dim, out: sw.log_softmax(x, dim, out=out),
    like,
    save=lambda y, x, dim: (y, dim),
    backward=Operator(
        "log_softmax_backward(Tensor y_grad, Tensor y, SymInt dim) -> Tensor",
        lambda y_grad, y, dim, out: sw.log_softmax_grad(y, y_grad, dim, out=out),
        like,
    ),
)


def _reduced(x: Tensor, dims: Sequence[int], keepdim: bool) -> Spec:
    rank = x.dim()
    kept = [bool(dims) and axis not in dims and axis - rank not in dims for axis in range(rank)]
    return Spec([n if keep else 1 for n, keep in zip(x.shape, kept, strict=True) if keep or keepdim], x.dtype)


_logsumexp = Operator(
    "logsumexp(Tensor x, SymInt[] dims, bool keepdim) -> Tensor",
    lambda x, dims, keepdim, out: sw.logsumexp(x, dims, keepdim, out=out),
    _reduced,
    save=lambda y, x, dims, keepdim: (x, y, dims, keepdim),
    backward=Operator(
        "logsumexp_backward(Tensor y_grad, Tensor x, Tensor y, SymInt[] dims, bool keepdim) -> Tensor",
        lambda y_grad, x, y, dims, keepdim, out: sw.logsumexp_grad(x, y, y_grad, dims, keepdim, out=out),
        lambda y_grad, x, *_: like(x),
    ),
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
    y: Tensor = _softmax(_prepared("softmax", input, dtype), dim, safe)
    return y


def log_softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    """`torch.log_softmax`."""
    y: Tensor = _log_softmax(_prepared("log_softmax", input, dtype), dim)
    return y


def logsumexp(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """`torch.logsumexp`. No `dim` means all of them, and a slice of -inf has gradient 0."""
    x = _prepared("logsumexp", input, None)
    if not (x.is_floating_point() or x.is_complex()):
        x = x.to(torch.get_default_dtype())
    dims = [] if dim is None else list(dim) if isinstance(dim, (list, tuple, range)) else [dim]
    y: Tensor = _logsumexp(x, dims, keepdim)
    return y
