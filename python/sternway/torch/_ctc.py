"""The CTC loss with PyTorch's signature."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sternway as sw
from sternway.torch import _private
from sternway.torch._batching import merging_batches
from sternway.torch._bridge import BadValueError, check_input
from sternway.torch._labels import Lengths, as_lengths, as_targets
from sternway.torch._loss import Loss, slope_of
from sternway.torch._operator import Operator, Spec, like

_ARGUMENTS = (
    "Tensor scores, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
    "SymInt blank, str reduction, bool zero_infinity, bool from_logits"
)


def _call(function: Any, arguments: Sequence[Any], batch_first: bool, out: Any) -> Any:
    scores, targets, input_lengths, target_lengths, blank, reduction, zero_infinity, from_logits = arguments
    return function(
        scores,
        targets,
        input_lengths,
        target_lengths,
        blank=blank,
        reduction=reduction,
        zero_infinity=zero_infinity,
        from_logits=from_logits,
        batch_first=batch_first,
        out=out,
    )


def _loss_spec(scores: Tensor, *others: Any) -> Spec:
    shape = [scores.shape[1]] if others[4] == "none" else []
    return Spec(shape, torch.promote_types(scores.dtype, torch.float32))


_loss_and_grad = Operator(
    f"ctc_loss_and_grad({_ARGUMENTS}, bool batch_first) -> (Tensor, Tensor)",
    lambda *arguments: _call(sw.ctc_loss_and_grad, arguments[:-2], *arguments[-2:]),
)


def _derivative_kernel(function: Any, arguments: Sequence[Any], **inputs: Any) -> Any:
    """The second result of `function`, which is like the scores."""
    batch_first, out = arguments[-2:]
    outs = None if out is None else (None, out)
    return _call(functools.partial(function, **inputs), arguments[:-2], batch_first, outs)[1]


def _merging(operator: Any, *arguments: Any) -> Tensor | None:
    """`vmap`'s rule for both derivatives: a loss's gradient, then tensors like the scores, then labels."""
    axis = 0 if arguments[-1] else 1
    count = sum(isinstance(x, Tensor) for x in arguments)
    return merging_batches(operator, arguments, (0, *[axis] * (count - 4), 0, 0, 0), axis)


def _by_loss_grad(unweighted: Tensor, upstream: Tensor, loss_grad: Tensor, batch_first: bool) -> Tensor:
    return slope_of(unweighted, upstream, 0 if batch_first else 1, loss_grad)


def _hvp_backward(upstream: Tensor, loss_grad: Tensor, vector: Tensor, *arguments: Any) -> Any:
    """The product is linear in `loss_grad` and in the vector, and the Hessian is symmetric."""
    by_vector = _hvp(loss_grad, upstream, *arguments)
    unweighted = _hvp(torch.ones_like(loss_grad), vector, *arguments)
    return _by_loss_grad(unweighted, upstream, loss_grad, arguments[-1]), by_vector


_hvp: Operator = Operator(
    f"ctc_loss_hvp(Tensor loss_grad, Tensor vector, {_ARGUMENTS}, bool batch_first) -> Tensor",
    lambda loss_grad, vector, *arguments: _derivative_kernel(
        sw.ctc_loss_hvp, arguments, loss_grad=loss_grad, vector=vector
    ),
    lambda loss_grad, vector, *_: like(vector),
    save=lambda product, *arguments: arguments,
    backward=_hvp_backward,
    jvp=lambda of_loss_grad, of_vector, _, loss_grad, vector, *arguments: (
        _hvp(of_loss_grad, vector, *arguments) + _hvp(loss_grad, of_vector, *arguments)
    ),
    batched=_merging,
    labels=3,
)

_third_derivative = Operator("ctc_loss_third_derivative(Tensor x) -> Tensor", sw.assign, like)


def _hessian_times(loss_grad: Tensor, vector: Tensor, scores: Tensor, *others: Any) -> Any:
    """`_hvp`, whose rules leave the scores out. A derivative by those meets a zero that refuses it."""
    if torch.is_grad_enabled() or _private.in_function_transform():
        loss_grad = loss_grad + _third_derivative(scores[:0].sum())
    return _hvp(loss_grad, vector, scores, *others)


def _grad_backward(upstream: Tensor, loss_grad: Tensor, *arguments: Any) -> Any:
    by_scores = _hessian_times(loss_grad, upstream, *arguments)
    if not loss_grad.requires_grad:
        return None, by_scores
    unweighted = _grad(torch.ones_like(loss_grad), *arguments)
    return _by_loss_grad(unweighted, upstream, loss_grad, arguments[-1]), by_scores


_grad: Operator = Operator(
    f"ctc_loss_backward(Tensor loss_grad, {_ARGUMENTS}, bool batch_first) -> Tensor",
    lambda loss_grad, *arguments: _derivative_kernel(sw.ctc_loss_and_grad, arguments, loss_grad=loss_grad),
    lambda loss_grad, scores, *_: like(scores),
    save=lambda grad, *arguments: arguments,
    backward=_grad_backward,
    jvp=lambda of_loss_grad, of_scores, loss_grad, *arguments: (
        _grad(of_loss_grad, *arguments) + _hessian_times(loss_grad, of_scores, *arguments)
    ),
    batched=_merging,
    labels=3,
)


def _is_batch_major(scores: Tensor) -> bool:
    """True for a transposed [B, T, V]. Its gradient gets that layout, or autograd would copy it."""
    strides = scores.stride()
    return strides[0] < strides[1]


def _fused(scores: Tensor, *others: Any) -> Any:
    if not _is_batch_major(scores):
        return _loss_and_grad.run(scores, *others, False)
    loss, grad = _loss_and_grad.run(scores.transpose(0, 1), *others, True)
    return loss, grad.transpose(0, 1)


def _recompute(loss_grad: Tensor, scores: Tensor, *others: Any) -> Any:
    if not _is_batch_major(scores):
        return _grad(loss_grad, scores, *others, False)
    return _grad(loss_grad, scores.transpose(0, 1), *others, True).transpose(0, 1)


_ctc_loss = Loss(
    f"ctc_loss({_ARGUMENTS}) -> Tensor",
    lambda *arguments: _call(sw.ctc_loss, arguments[:-1], False, arguments[-1]),
    _loss_spec,
    batch_axis=1,
    fused=_fused,
    recompute=_recompute,
    scale=sw.ctc_loss_grad,
)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    from_logits: bool = False,
) -> Tensor:
    """`torch.nn.functional.ctc_loss`, with its arguments and defaults.

    `log_probs` is [T, B, V], or [T, V] for one sequence. With `from_logits` it holds raw logits and
    the log-softmax is fused, which is much faster. Otherwise it need not be normalised, and its
    gradient is the true derivative: minus the posterior. Half types give a float32 loss. A target
    that cannot fit has loss +inf (0 with `zero_infinity`) and gradient 0.
    """
    check_input("ctc_loss", "log_probs", log_probs)
    rank = log_probs.dim()
    if rank not in (2, 3):
        raise BadValueError(
            f"ctc_loss: log_probs has shape {list(log_probs.shape)}, but must be [T, B, V] or [T, V]"
        )
    if reduction == "elementwise_mean":
        reduction = "mean"

    scores = log_probs if rank == 3 else log_probs.unsqueeze(1)
    label_counts = as_lengths("ctc_loss", "target_lengths", target_lengths, scores)
    # Unreduced, the batches of a `vmap` can run as one.
    reduces_here = reduction in ("sum", "mean") and _private.in_function_transform()
    loss = _ctc_loss(
        scores,
        as_targets(targets, scores),
        as_lengths("ctc_loss", "input_lengths", input_lengths, scores),
        label_counts,
        int(blank) if isinstance(blank, Tensor) and not blank.is_floating_point() else blank,
        "none" if reduces_here else reduction,
        bool(zero_infinity),
        bool(from_logits),
    )
    if reduces_here and reduction == "mean":
        loss = loss / (label_counts.to(loss.device).clamp(min=1) * len(loss))
    if reduces_here:
        return loss.sum()
    return loss.squeeze(0) if rank == 2 and reduction == "none" else loss


class CTCLoss(torch.nn.CTCLoss):
    """`torch.nn.CTCLoss` on `ctc_loss`."""

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        from_logits: bool = False,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self.from_logits = from_logits

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        options = (self.blank, self.reduction, self.zero_infinity, self.from_logits)
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)
