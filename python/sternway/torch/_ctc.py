"""The CTC loss with PyTorch's signature."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sternway as sw
from sternway.torch._autograd import gradient_operator, is_traced, operator
from sternway.torch._bridge import adopt, check_input, hosted

Lengths = Tensor | Sequence[int] | int

_INDEX_DTYPES = (torch.int64, torch.int32)
_NARROW_DTYPES = (torch.int16, torch.int8, torch.uint8)
_FULL_PRECISION = (torch.float32, torch.float64)


def _is_batch_major(scores: Tensor) -> bool:
    """True for a transposed [B, T, V]. Its gradient gets that layout, or autograd would copy it."""
    strides = scores.stride()
    return strides[0] < strides[1]


def _empty_loss(scores: Tensor, reduction: str) -> Tensor:
    dtype = torch.float64 if scores.dtype == torch.float64 else torch.float32
    return scores.new_empty((scores.shape[1],) if reduction == "none" else (), dtype=dtype)


def _empty_grad(scores: Tensor) -> Tensor:
    frames, batch, classes = scores.shape
    if _is_batch_major(scores):
        return scores.new_empty_strided(scores.shape, (classes, frames * classes, 1))
    return scores.new_empty((frames, batch, classes))


def _loss(
    scores: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str,
    zero_infinity: bool,
    from_logits: bool,
) -> Tensor:
    out = None if scores.is_cpu else _empty_loss(scores, reduction)
    with hosted(scores):
        loss = sw.ctc_loss(
            scores,
            targets,
            input_lengths,
            target_lengths,
            blank=blank,
            reduction=reduction,
            from_logits=from_logits,
            zero_infinity=zero_infinity,
            out=out,
        )
    return adopt(loss) if out is None else out


def _loss_and_grad(
    scores: Tensor, labels: Sequence[Tensor], options: Sequence[Any], loss_grad: Tensor | None
) -> tuple[Tensor, Tensor]:
    blank, reduction, zero_infinity, from_logits = options
    out = None if scores.is_cpu else (_empty_loss(scores, reduction), _empty_grad(scores))
    transposed = out is None and _is_batch_major(scores)
    with hosted(scores):
        loss, grad = sw.ctc_loss_and_grad(
            scores.transpose(0, 1) if transposed else scores,
            *labels,
            blank=blank,
            reduction=reduction,
            from_logits=from_logits,
            batch_first=transposed,
            zero_infinity=zero_infinity,
            loss_grad=loss_grad,
            out=out,
        )
    return out or (adopt(loss), adopt(grad).transpose(0, 1) if transposed else adopt(grad))


def _recompute_grad(
    loss_grad: Tensor,
    scores: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str,
    zero_infinity: bool,
    from_logits: bool,
) -> Tensor:
    labels = (targets, input_lengths, target_lengths)
    options = (blank, reduction, zero_infinity, from_logits)
    return _loss_and_grad(scores, labels, options, loss_grad)[1]


_recomputed_grad = gradient_operator(
    "ctc_loss_backward", _recompute_grad, lambda loss_grad, scores, *_: _empty_grad(scores)
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor | None, ...]:
    return (_recomputed_grad(loss_grad, *ctx.saved_tensors, *ctx.options), *[None] * 7)


# The gradient is left to `backward`, where loss scaling acts on it before it is rounded to a half type.
_deferred = operator("ctc_loss", _loss, lambda scores, *rest: _empty_loss(scores, rest[4]), _save, _backward)


class FusedCtcLoss(torch.autograd.Function):
    """Computes the gradient with the loss. `backward` scales it in place, which is free for 1."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, labels: Sequence[Tensor], options: Sequence[Any]) -> Tensor:
        loss, grad = _loss_and_grad(scores, labels, options, None)
        ctx.save_for_backward(grad, scores, *labels)
        ctx.options = options
        ctx.grad_is_spent = False
        return loss

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor, None, None]:
        grad, *inputs = ctx.saved_tensors
        if ctx.grad_is_spent or torch.is_grad_enabled() or is_traced(loss_grad):
            return _recomputed_grad(loss_grad, *inputs, *ctx.options), None, None
        ctx.grad_is_spent = True
        # The lengths only keep padding at 0 under an infinite factor: not worth a copy to a GPU.
        lengths = inputs[2] if inputs[2].is_cpu == grad.is_cpu else None
        with hosted(grad):
            sw.ctc_loss_grad(grad, loss_grad, lengths, out=grad)
        # `.data` has a version counter of its own, so the caller may edit it under `retain_graph`.
        return grad.data, None, None


def _reachable(values: Tensor, scores: Tensor) -> Tensor:
    return values if values.is_cpu or values.device == scores.device else values.to(scores.device)


def _as_lengths(lengths: Lengths, scores: Tensor) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
    if lengths.dtype in _NARROW_DTYPES:
        lengths = lengths.long()
    return _reachable(lengths if lengths.dim() == 1 else lengths.reshape(-1), scores)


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
        raise sw.ValueError(
            f"ctc_loss: log_probs has shape {list(log_probs.shape)}, but must be [T, B, V] or [T, V]"
        )
    if not isinstance(targets, Tensor):
        targets = torch.tensor(targets, device="cpu")
    if targets.dtype not in _INDEX_DTYPES:
        targets = targets.long()  # PyTorch takes floating labels too
    if reduction == "elementwise_mean":
        reduction = "mean"

    scores = log_probs if rank == 3 else log_probs.unsqueeze(1)
    labels = (
        _reachable(targets, scores),
        _as_lengths(input_lengths, scores),
        _as_lengths(target_lengths, scores),
    )
    options = (blank, reduction, bool(zero_infinity), bool(from_logits))
    wants_grad = scores.requires_grad and torch.is_grad_enabled()
    loss: Tensor
    if wants_grad and scores.dtype in _FULL_PRECISION and not is_traced(scores):
        loss = FusedCtcLoss.apply(scores, labels, options)
    else:
        loss = _deferred(scores, *labels, *options)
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
