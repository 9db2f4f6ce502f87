"""sternway's operators with Paddle's signatures and conventions, in dynamic and static graphs."""

from sternway.paddle._losses import CTCLoss, RNNTLoss, ctc_loss, rnnt_loss
from sternway.paddle._operators import frame, log_softmax, logsumexp, overlap_add, softmax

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
