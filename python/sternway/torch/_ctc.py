"""The CTC loss with PyTorch's signature."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sternway as sw
from sternway.torch._bridge import BadValueError, check_input
from sternway.torch._labels import Lengths, as_lengths, as_targets
from sternway.torch._loss import Loss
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


def _grad_kernel(loss_grad: Any, *arguments: Any) -> Any:
    batch_first, out = arguments[-2:]
    outs = None if out is None else (None, out)
    weighted = functools.partial(sw.ctc_loss_and_grad, loss_grad=loss_grad)
    return _call(weighted, arguments[:-2], batch_first, outs)[1]


_grad = Operator(
    f"ctc_loss_backward(Tensor loss_grad, {_ARGUMENTS}, bool batch_first) -> Tensor",
    _grad_kernel,
    lambda loss_grad, scores, *_: like(scores),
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
    loss = _ctc_loss(
        scores,
        as_targets(targets, scores),
        as_lengths("ctc_loss", "input_lengths", input_lengths, scores),
        as_lengths("ctc_loss", "target_lengths", target_lengths, scores),
        int(blank) if isinstance(blank, Tensor) and not blank.is_floating_point() else blank,
        reduction,
        bool(zero_infinity),
        bool(from_logits),
    )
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
