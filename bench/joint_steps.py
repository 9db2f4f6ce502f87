"""A transducer's joiner and loss, forward and backward, done in three ways on the same inputs."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

import sternway.torch


class Joiner(torch.nn.Linear):
    def forward(self, encoded: Tensor, predicted: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(torch.tanh(encoded + predicted))


class JointSteps:
    """Each way gives the summed loss, and its gradients by both inputs and the joiner's parameters.

    Args:
        shape: B, T, U and V. The blank is class 0.
        sharp: Makes the posteriors those of a trained model, in which each label belongs to one frame.
        lengths: Each sequence's U, if they differ.
    """

    def __init__(
        self,
        shape: Sequence[int],
        width: int,
        sharp: bool = False,
        device: str = "cpu",
        lengths: Tensor | None = None,
    ) -> None:
        batch, frames, labels, classes = shape
        torch.manual_seed(0)
        joiner = Joiner(width, classes)
        encoded, predicted = torch.randn(batch, frames, width), torch.randn(batch, labels + 1, width)
        targets = torch.randint(1, classes, (batch, labels))
        if sharp:
            _plant_labels(joiner, encoded, targets)
        self._joiner = joiner.to(device)
        self._encoded, self._predicted = (x.to(device).requires_grad_() for x in (encoded, predicted))
        lengths = torch.full((batch,), labels) if lengths is None else lengths
        self._labels = [x.to(device, torch.int32) for x in (targets, torch.full((batch,), frames), lengths)]

    def joint(self) -> list[Tensor]:
        inputs = (self._encoded, self._predicted, self._joiner, *self._labels)
        return self._with_gradients(sternway.torch.joint_rnnt_loss(*inputs, blank=0, reduction="sum"))

    def plain(self) -> list[Tensor]:
        return self._with_gradients(
            sternway.torch.rnnt_loss(self._logits(), *self._labels, blank=0, reduction="sum")
        )

    def torchaudio(self) -> list[Tensor]:
        from torchaudio.functional import rnnt_loss

        return self._with_gradients(
            rnnt_loss(self._logits(), *self._labels, blank=0, reduction="none").float().sum()
        )

    def share_of_nodes(self) -> float:
        """Of all nodes, those on which the joint loss runs the joiner's backward pass."""
        counts = []
        with self._joiner.register_forward_hook(
            lambda _, __, logits: counts.append(logits[..., 0].numel() * logits.requires_grad)
        ):
            self.joint()
        return float(sum(counts) / (self._encoded.shape[:2].numel() * self._predicted.shape[1]))

    @staticmethod
    def require_close(what: str, actual: list[Tensor], expected: list[Tensor], tolerance: float) -> float:
        """Gives the largest relative error in norm, or ends the run if it is over `tolerance`."""
        errors = [
            (got - wanted).double().norm() / wanted.double().norm()
            for got, wanted in zip(actual, expected, strict=True)
        ]
        error = torch.stack(errors).max().item()
        if not error <= tolerance:
            raise SystemExit(
                f"{what} is off by {error:.3g} in norm, but may be off by at most {tolerance:.3g}"
            )
        return error

    def _logits(self) -> Tensor:
        logits: Tensor = self._joiner(self._encoded[:, :, None], self._predicted[:, None])
        return logits

    def _with_gradients(self, loss: Tensor) -> list[Tensor]:
        return [
            loss.detach(),
            *torch.autograd.grad(loss, [self._encoded, self._predicted, *self._joiner.parameters()]),
        ]


@torch.no_grad()
def _plant_labels(joiner: Joiner, encoded: Tensor, targets: Tensor) -> None:
    """Favours the blank everywhere, and each label at one frame. The frames are evenly spaced."""
    frames, labels = encoded.shape[1], targets.shape[1]
    planted = ((torch.arange(labels) + 0.5) * frames / labels).long()
    joiner.weight *= 2
    joiner.bias[0] += 10
    encoded[:, planted] = 1.5 * joiner.weight[targets].sign()
