"""sternway's operators with Paddle's signatures and conventions, for dynamic-graph tensors."""

from sternway.paddle._operators import CTCLoss, ctc_loss, frame, log_softmax, logsumexp, overlap_add, softmax

__all__ = ["CTCLoss", "ctc_loss", "frame", "log_softmax", "logsumexp", "overlap_add", "softmax"]
