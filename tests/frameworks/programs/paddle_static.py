"""Runs every function of sternway.paddle under `to_static`, from `jit.save` and in a static program."""

import sys
import warnings

import numpy as np
import paddle
from paddle.static import InputSpec

import sternway.paddle as swp

warnings.filterwarnings("error", "sternway")


class Model(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.ctc, self.rnnt = swp.CTCLoss(), swp.RNNTLoss(reduction="none")

    def forward(self, x, labels, frames, counts):
        masked = paddle.where(x[:, :1] > 0, x, paddle.full_like(x, -np.inf))
        joined = x.transpose([1, 0, 2]).unsqueeze(2) * paddle.arange(1, 4, dtype=x.dtype).unsqueeze(1)
        return [
            swp.softmax(input=x, dim=1),
            swp.log_softmax(x * 100),
            swp.logsumexp(masked, 1),
            swp.logsumexp(x, [0, 2], keepdim=True),
            swp.logsumexp(x),
            *[swp.frame(x, 2, 1, axis) for axis in (0, 1, -1, 2)],
            *[swp.overlap_add(x, hop, axis) for hop, axis in ((1, -1), (2, 0), (7, 1), (5, -1))],
            paddle.abs(swp.overlap_add(swp.frame(paddle.complex(x, x * x), 2, 1), 1)),
            # Paddle's own library would floor these probabilities.
            self.ctc(x * 300, labels, frames, counts),
            swp.ctc_loss(x, labels, frames, counts, -1, "sum", norm_by_times=True),
            self.rnnt(joined, labels, frames, counts),
        ]


def objective(results):
    return paddle.add_n([paddle.sin(y.clip(-1e9)).sum() for y in results])


def outcome(model, arrays):
    inputs = [paddle.to_tensor(each) for each in arrays]
    inputs[0].stop_gradient = False
    results = model(*inputs)
    objective(results).backward()
    return [y.numpy() for y in (*results, inputs[0].grad)]


def assert_equal(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6, strict=True)


scores = np.random.default_rng(0).standard_normal((6, 3, 4))
arrays = [scores, np.array([[1, 1], [2, 0], [0, 0]]), np.array([6, 3, 2]), np.array([2, 1, 0])]
expected = outcome(Model(), arrays)
assert_equal(outcome(paddle.jit.to_static(Model(), full_graph=True), arrays), expected)

specs = [InputSpec([None, 3, 4], "float64"), *(InputSpec(each.shape, "int64") for each in arrays[1:])]
paddle.jit.save(Model(), f"{sys.argv[1]}/model", input_spec=specs)
saved = paddle.jit.load(f"{sys.argv[1]}/model")
assert_equal([y.numpy() for y in saved(*map(paddle.to_tensor, arrays))], expected[:-1])

paddle.enable_static()
inputs = [paddle.static.data(f"input{i}", each.shape, each.dtype) for i, each in enumerate(arrays)]
inputs[0].stop_gradient = False
results = Model()(*inputs)
fetched = [*results, *paddle.static.gradients(objective(results), inputs[0])]
feed = {f"input{i}": each for i, each in enumerate(arrays)}
assert_equal(paddle.static.Executor().run(feed=feed, fetch_list=fetched), expected)
print("all equal")
