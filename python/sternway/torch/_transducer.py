"""The RNN-T loss with torchaudio's signature, and the TDT loss with that of transformers."""

from collections.abc import Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import sternway as sw
from sternway.torch import _private
from sternway.torch._batching import merging_batches
from sternway.torch._bridge import BadTypeError, BadValueError, check_input
from sternway.torch._labels import Lengths, as_lengths, as_targets
from sternway.torch._loss import Loss
from sternway.torch._operator import Operator, Spec, like

# One operator serves both losses: RNN-T has no durations.
_OPTIONS = {
    "reduction": "str",
    "blank": "SymInt",
    "from_logits": "bool",
    "fastemit_lambda": "float",
    "delay_penalty": "float",
    "clamp": "float?",
    "sigma": "float",
    "durations": "int[]?",
}
_ARGUMENTS = "Tensor logits, Tensor targets, Tensor input_lengths, Tensor target_lengths, " + ", ".join(
    f"{kind} {name}" for name, kind in _OPTIONS.items()
)


def _call(rnnt: Any, tdt: Any, arguments: Sequence[Any], **more: Any) -> Any:
    options = dict(zip(_OPTIONS, arguments[4:], strict=True))
    if options["durations"] is not None:
        return tdt(*arguments[:4], **options, **more)
    del options["durations"], options["sigma"]
    return rnnt(*arguments[:4], **options, **more)


def _loss_kernel(*arguments: Any) -> Any:
    return _call(sw.rnnt_loss, sw.tdt_loss, arguments[:-1], out=arguments[-1])


def _loss_and_grad_kernel(*arguments: Any, loss_grad: Any = None) -> Any:
    return _call(
        sw.rnnt_loss_and_grad, sw.tdt_loss_and_grad, arguments[:-1], out=arguments[-1], loss_grad=loss_grad
    )


def _grad_kernel(loss_grad: Any, *arguments: Any) -> Any:
    return _loss_and_grad_kernel(*arguments[:-1], (None, arguments[-1]), loss_grad=loss_grad)[1]


def _loss_spec(logits: Tensor, *others: Any) -> Spec:
    shape = [logits.shape[0]] if others[3] == "none" else []
    return Spec(shape, torch.promote_types(logits.dtype, torch.float32))


def _scale(grad: Any, loss_grad: Any, out: Any) -> Any:
    """Scales each sequence of a contiguous gradient with CTC's kernel, to which the nodes are frames."""
    result = sw.empty(grad.shape, grad.dtype, grad.device) if out is None else out
    if isinstance(grad, Tensor):  # and not sternway's, for shape inference
        target = from_dlpack(result) if out is None else out
        sw.ctc_loss_grad(grad.flatten(1, 2), loss_grad, batch_first=True, out=target.flatten(1, 2))
    return result


_loss = Loss(
    f"transducer_loss({_ARGUMENTS}) -> Tensor",
    _loss_kernel,
    _loss_spec,
    batch_axis=0,
    fused=Operator(f"transducer_loss_and_grad({_ARGUMENTS}) -> (Tensor, Tensor)", _loss_and_grad_kernel).run,
    recompute=Operator(
        f"transducer_loss_backward(Tensor loss_grad, {_ARGUMENTS}) -> Tensor",
        _grad_kernel,
        lambda loss_grad, logits, *_: like(logits),
        batched=lambda operator, *arguments: merging_batches(operator, arguments, [0] * 5, 0),
        labels=3,
    ),
    scale=_scale,
)


def transducer_loss(
    op: str,
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    *,
    reduction: str,
    blank: int,
    from_logits: bool = True,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    sigma: float = 0.0,
    durations: Sequence[int] | None = None,
) -> Tensor:
    """`sternway.rnnt_loss`, or `sternway.tdt_loss` if there are durations. Errors name `op`."""
    check_input(op, "logits", logits)
    # Unreduced, the batches of a `vmap` can run as one.
    reduces_here = reduction in ("sum", "mean") and _private.in_function_transform()
    loss = _loss(
        logits,
        as_targets(targets, logits),
        as_lengths(op, "logit_lengths", logit_lengths, logits),
        as_lengths(op, "target_lengths", target_lengths, logits),
        "none" if reduces_here else reduction,
        blank,
        bool(from_logits),
        fastemit_lambda,
        delay_penalty,
        clamp,
        sigma,
        None if durations is None else list(durations),
    )
    return loss.sum() / (max(len(loss), 1) if reduction == "mean" else 1) if reduces_here else loss


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
) -> Tensor:
    """`torchaudio.functional.rnnt_loss`, with its arguments and defaults.

    `logits` is [B, T, U+1, V], with any strides and any amount of padding. Half types give a float32
    loss. `clamp` acts only if it is positive. `fastemit_lambda` changes the gradient and not the loss.
    """
    return transducer_loss(
        "rnnt_loss",
        logits,
        targets,
        logit_lengths,
        target_lengths,
        reduction=reduction,
        blank=blank,
        from_logits=fused_log_softmax,
        fastemit_lambda=fastemit_lambda,
        delay_penalty=delay_penalty,
        clamp=None if clamp <= 0 else clamp,
    )


class RNNTLoss(torch.nn.Module):
    """`torchaudio.transforms.RNNTLoss` on `rnnt_loss`."""

    def __init__(
        self,
        blank: int = -1,
        clamp: float = -1.0,
        reduction: str = "mean",
        fused_log_softmax: bool = True,
        fastemit_lambda: float = 0.0,
        delay_penalty: float = 0.0,
    ) -> None:
        super().__init__()
        self.blank = blank
        self.clamp = clamp
        self.reduction = reduction
        self.fused_log_softmax = fused_log_softmax
        self.fastemit_lambda = fastemit_lambda
        self.delay_penalty = delay_penalty

    def forward(
        self, logits: Tensor, targets: Tensor, logit_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        options = (
            self.blank,
            self.clamp,
            self.reduction,
            self.fused_log_softmax,
            self.fastemit_lambda,
            self.delay_penalty,
        )
        return rnnt_loss(logits, targets, logit_lengths, target_lengths, *options)


# Those of transformers, each with the kernel's reduction that it starts from.
_TDT_REDUCTIONS = {"mean_volume": "sum", "mean_batch": "mean", "mean": "none", "sum": "sum", "none": "none"}


def tdt_loss(
    token_logits: Tensor,
    duration_logits: Tensor | None,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank_token_id: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """`transformers.loss.loss_tdt.tdt_loss`, with its arguments and defaults.

    `token_logits` is [B, T, U+1, V] and `duration_logits` [B, T, U+1, len(durations)]. If one tensor holds
    both, pass it whole and None for the second, which saves copying it. `mean` divides each loss by its
    target's length, `mean_volume` the sum by all the lengths, and `mean_batch` the sum by B. A length of 0
    divides as 1.
    """
    if reduction not in _TDT_REDUCTIONS:
        raise BadValueError(
            f"tdt_loss: reduction is {reduction!r}, but must be one of {', '.join(_TDT_REDUCTIONS)}"
        )
    if not isinstance(durations, Sized):
        raise BadTypeError(f"tdt_loss: durations is {durations!r}, but must be a list of integers")
    check_input("tdt_loss", "token_logits", token_logits)
    logits = token_logits
    if duration_logits is not None:
        check_input("tdt_loss", "duration_logits", duration_logits)
        if duration_logits.shape != (*token_logits.shape[:-1], len(durations)):
            raise BadValueError(
                f"tdt_loss: duration_logits has shape {list(duration_logits.shape)}, but token_logits has "
                f"{list(token_logits.shape)} and there are {len(durations)} durations"
            )
        logits = torch.cat([token_logits, duration_logits], -1)
    lengths = as_lengths("tdt_loss", "target_lengths", target_lengths, logits)
    loss = transducer_loss(
        "tdt_loss",
        logits,
        targets,
        logit_lengths,
        lengths,
        reduction=_TDT_REDUCTIONS[reduction],
        blank=blank_token_id,
        sigma=sigma,
        durations=durations,
    )
    if reduction == "mean":
        return (loss / lengths.to(loss.device).clamp(min=1)).sum() / max(len(loss), 1)
    return loss / lengths.sum().clamp(min=1) if reduction == "mean_volume" else loss
