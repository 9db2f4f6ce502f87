"""softmax, log_softmax and logsumexp with PyTorch's argument names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sternway as sw
from sternway.torch._batching import past_mapped_axis, shifting_axis
from sternway.torch._bridge import check_input
from sternway.torch._operator import Operator, Spec, like

# In the rules of the gradient operators, g is their upstream input, u the gradient of their result, and a
# name that starts with d a tangent.


def _total(terms: Tensor, dim: int) -> Tensor:
    return terms.sum(dim, keepdim=True)


_softmax_grad: Operator = Operator(
    "softmax_backward(Tensor y_grad, Tensor y, SymInt dim) -> Tensor",
    lambda y_grad, y, dim, out: sw.softmax_grad(y, y_grad, dim, out=out),
    like,
    save=lambda x_grad, *arguments: arguments,
    backward=lambda u, g, y, dim: (
        _softmax_grad(u, y, dim),
        u * (g - _total(g * y, dim)) - g * _total(u * y, dim),
    ),
    jvp=lambda dg, dy, g, y, dim: (
        _softmax_grad(dg, y, dim) + dy * (g - _total(g * y, dim)) - y * _total(g * dy, dim)
    ),
    batched=shifting_axis(2),
)


def _portable_softmax(x: Tensor, dim: int, safe: bool) -> Tensor:
    y = x.softmax(dim)
    return y.masked_fill(x.amax(dim, keepdim=True) == -torch.inf, 0) if safe else y


_softmax = Operator(
    "softmax(Tensor x, SymInt dim, bool safe) -> Tensor",
    lambda x, dim, safe, out: sw.softmax(x, dim, safe=safe, out=out),
    like,
    save=lambda y, x, dim, safe: (y, dim),
    backward=_softmax_grad,
    jvp=_softmax_grad,  # the Jacobian is symmetric
    batched=shifting_axis(1),
    portable=_portable_softmax,
)


def _log_softmax_jvp(dx: Tensor, y: Tensor, dim: int) -> Tensor:
    return dx - _total(y.exp() * dx, dim)


_log_softmax_grad: Operator = Operator(
    "log_softmax_backward(Tensor y_grad, Tensor y, SymInt dim) -> Tensor",
    lambda y_grad, y, dim, out: sw.log_softmax_grad(y, y_grad, dim, out=out),
    like,
    save=lambda x_grad, *arguments: arguments,
    backward=lambda u, g, y, dim: (_log_softmax_jvp(u, y, dim), -u * y.exp() * _total(g, dim)),
    jvp=lambda dg, dy, g, y, dim: _log_softmax_grad(dg, y, dim) - dy * y.exp() * _total(g, dim),
    batched=shifting_axis(2),
)

_log_softmax = Operator(
    "log_softmax(Tensor x, SymInt dim) -> Tensor",
    lambda x, dim, out: sw.log_softmax(x, dim, out=out),
    like,
    save=lambda y, x, dim: (y, dim),
    backward=_log_softmax_grad,
    jvp=_log_softmax_jvp,
    batched=shifting_axis(1),
    portable=lambda x, dim: x.log_softmax(dim),
)


def _reduced(x: Tensor, dims: Sequence[int], keepdim: bool) -> Spec:
    rank = x.dim()
    kept = [bool(dims) and axis not in dims and axis - rank not in dims for axis in range(rank)]
    return Spec([n if keep else 1 for n, keep in zip(x.shape, kept, strict=True) if keep or keepdim], x.dtype)


def _mapped_logsumexp(operator: Operator, *arguments: Any) -> Any:
    *tensors, dims, keepdim = arguments
    rank = max(x.dim() for x in tensors)
    shifted = [past_mapped_axis(dim) for dim in dims] or list(range(1, rank))
    return operator(*tensors, shifted, keepdim) if rank > 1 else None


def _logsumexp_jvp(dx: Tensor, x: Tensor, y: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    shares: Tensor = _logsumexp_grad(torch.ones_like(y), x, y, dims, keepdim).conj()
    return (shares * dx).sum(list(dims), keepdim=keepdim)


def _logsumexp_grad_backward(
    u: Tensor, g: Tensor, x: Tensor, y: Tensor, dims: Sequence[int], keepdim: bool
) -> Any:
    """The operator gives g * conj(softmax(x)). Its `y` only saves work, so that gets no gradient."""
    weighted = u.conj() * _logsumexp_grad(g, x, y, dims, keepdim)
    by_x = weighted - _logsumexp_grad(weighted.sum(dims, keepdim=keepdim), x, y, dims, keepdim)
    return _logsumexp_jvp(u, x, y, dims, keepdim), by_x


def _logsumexp_grad_jvp(dg: Tensor, dx: Tensor, _: Tensor, g: Tensor, *arguments: Any) -> Any:
    moved = dg - g * _logsumexp_jvp(dx, *arguments).conj()
    return _logsumexp_grad(moved, *arguments) + _logsumexp_grad(g, *arguments) * dx.conj()


_logsumexp_grad: Operator = Operator(
    "logsumexp_backward(Tensor y_grad, Tensor x, Tensor y, SymInt[] dims, bool keepdim) -> Tensor",
    lambda y_grad, x, y, dims, keepdim, out: sw.logsumexp_grad(x, y, y_grad, dims, keepdim, out=out),
    lambda y_grad, x, *_: like(x),
    save=lambda x_grad, *arguments: arguments,
    backward=_logsumexp_grad_backward,
    jvp=_logsumexp_grad_jvp,
    batched=_mapped_logsumexp,
)

_logsumexp = Operator(
    "logsumexp(Tensor x, SymInt[] dims, bool keepdim) -> Tensor",
    lambda x, dims, keepdim, out: sw.logsumexp(x, dims, keepdim, out=out),
    _reduced,
    save=lambda y, x, dims, keepdim: (x, y, dims, keepdim),
    backward=_logsumexp_grad,
    jvp=_logsumexp_jvp,
    batched=_mapped_logsumexp,
    portable=lambda x, dims, keepdim: x.logsumexp(dims or list(range(x.dim())), keepdim),
)


def _prepared(op: str, x: Tensor, dtype: torch.dtype | None) -> Tensor:
    check_input(op, "input", x)
    if dtype is not None:
        return x.to(dtype)
    # PyTorch's autocast runs these three in float32 on CUDA, and leaves them alone on the CPU.
    if x.is_cuda and x.dtype in (torch.float16, torch.bfloat16) and torch.is_autocast_enabled("cuda"):
        return x.float()
    return x


def softmax(
    input: Tensor,
    dim: int = -1,
    dtype: torch.dtype | None = None,
    *,
    safe: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.softmax`. With `safe`, a slice of -inf gives zeros and a zero gradient, not NaN."""
    x = _prepared("softmax", input, dtype)
    y: Tensor = _softmax(x, dim, safe) if out is None else _softmax.into(out, x, dim, safe)
    return y


def log_softmax(
    input: Tensor, dim: int = -1, dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`torch.log_softmax`."""
    x = _prepared("log_softmax", input, dtype)
    y: Tensor = _log_softmax(x, dim) if out is None else _log_softmax.into(out, x, dim)
    return y


def logsumexp(
    input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """`torch.logsumexp`. No `dim` means all of them, and a slice of -inf has gradient 0."""
    x = _prepared("logsumexp", input, None)
    if not (x.is_floating_point() or x.is_complex()):
        x = x.to(
            out.dtype if isinstance(out, Tensor) and out.is_floating_point() else torch.get_default_dtype()
        )
    dims = [] if dim is None else list(dim) if isinstance(dim, (list, tuple, range)) else [dim]
    y: Tensor = _logsumexp(x, dims, keepdim) if out is None else _logsumexp.into(out, x, dims, keepdim)
    return y
