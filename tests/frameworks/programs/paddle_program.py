"""A Paddle program that knows nothing of sternway. It reports its results and the library it loaded.

The loss is CTC for logits of three axes, and RNN-T for four.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle

data = {name: paddle.to_tensor(values) for name, values in np.load(sys.argv[1]).items()}
logits = data["logits"]
logits.stop_gradient = False
# The product makes Paddle look for its BLAS, which it must still find.
scores = logits @ paddle.eye(logits.shape[-1], dtype=logits.dtype)
loss_of = paddle.nn.functional.ctc_loss
if logits.ndim == 4:
    scores, loss_of = paddle.nn.functional.log_softmax(scores), paddle.nn.functional.rnnt_loss
report = {}
for dtype in ("float32", "float64"):
    labels = (data["targets"], data["input_lengths"], data["target_lengths"])
    loss = loss_of(scores.astype(dtype), *labels, reduction="none")
    (grad,) = paddle.grad(loss.sum(), logits, retain_graph=True)
    report[dtype] = (loss.tolist(), grad.tolist())
mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
report["libraries"] = [path for path in mapped if "libwarp" in path]
print(json.dumps(report))
