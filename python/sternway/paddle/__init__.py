"""sternway's operators with Paddle's signatures and conventions, for dynamic-graph tensors."""

from sternway.paddle._operators import (
    CTCLoss,
    RNNTLoss,
    ctc_loss,
    frame,
    log_softmax,
    logsumexp,
    overlap_add,
    rnnt_loss,
    softmax,
)

__all__ = [
    "CTCLoss",
    "RNNTLoss",
    "ctc_loss",
    "frame",
    "log_softmax",
    "logsumexp",
    "overlap_add",
    "rnnt_loss",
    "softmax",
]
