"""Forced alignment with torchaudio's signature."""

import math

from torch import Tensor

import sternway as sw
from sternway.torch._bridge import BadValueError, adopt, as_runtime_error, check_input, hosted

_OP = "forced_align"


def _on_cpu(name: str, value: Tensor) -> Tensor:
    check_input(_OP, name, value)
    return value.detach().cpu()


def forced_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    blank: int = 0,
) -> tuple[Tensor, Tensor]:
    """The best path of each target, and the log-probability of each of its frames, both [B, T].

    As `torchaudio.functional.forced_align`, for any batch size: `log_probs` is [B, T, V] and `targets`
    is [B, L]. Past a sequence's length the path is -1 and the score is 0. A sequence without a path
    is an error. The search runs on the CPU, and the results are on the device of `log_probs`.
    """
    scores = _on_cpu("log_probs", log_probs)
    try:
        with hosted(scores):
            alignment = sw.ctc_align(
                scores,
                _on_cpu("targets", targets),
                None if input_lengths is None else _on_cpu("input_lengths", input_lengths),
                None if target_lengths is None else _on_cpu("target_lengths", target_lengths),
                blank=blank,
                batch_first=True,
            )
    except sw.Error as error:
        raise as_runtime_error(error) from None
    for sequence, total in enumerate(alignment.scores.tolist()):
        if math.isnan(total):
            raise BadValueError(f"{_OP}: log_probs[{sequence}] holds NaN or +inf, so it has no best path")
        if math.isinf(total):
            raise BadValueError(
                f"{_OP}: targets[{sequence}] has no path; either the targets length is too long for CTC, "
                "which needs a frame per label and one between equal labels, or a class that it needs is -inf"
            )
    paths = adopt(alignment.paths).to(log_probs.device)
    along_paths = log_probs.gather(2, paths.clamp(min=0).unsqueeze(2)).squeeze(2)
    return paths.to(targets.dtype), along_paths.masked_fill(paths < 0, 0)
