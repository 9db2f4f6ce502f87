"""Agreement with PyTorch and PaddlePaddle in float64, on input where they are right."""

import numpy as np
import pytest

import sternway as sw
from numpy_reference import assert_close, assert_equal, random

SHAPE = (30, 3, 11)
TARGETS = np.random.default_rng(1).integers(1, 11, (3, 8)).astype("int32")
FRAMES, COUNTS = np.array([30, 21, 17]), np.array([8, 5, 1])
CTC = (TARGETS, FRAMES, COUNTS)

# Ours, PyTorch's and Paddle's. The latter two get their module first.
FUNCTIONS = {
    "softmax": (
        lambda x: sw.softmax(x, 1),
        lambda t, x: x.softmax(1),
        lambda p, x: p.nn.functional.softmax(x, 1),
    ),
    "log_softmax": (
        sw.log_softmax,
        lambda t, x: x.log_softmax(-1),
        lambda p, x: p.nn.functional.log_softmax(x),
    ),
    "logsumexp": (
        lambda x: sw.logsumexp(x, [0, -1], True),
        lambda t, x: x.logsumexp([0, -1], True),
        lambda p, x: p.logsumexp(x, [0, -1], True),
    ),
    "frame": (
        lambda x: sw.frame(x, 4, 3),
        lambda t, x: x.unfold(-1, 4, 3).mT,
        lambda p, x: p.signal.frame(x, 4, 3),
    ),
    "frame on axis 0": (
        lambda x: sw.frame(x, 4, 7, 0),
        lambda t, x: x.unfold(0, 4, 7).movedim(-1, 1),
        lambda p, x: p.signal.frame(x, 4, 7, 0),
    ),
    "overlap_add": (
        lambda x: sw.overlap_add(x, 2),
        lambda t, x: t.nn.functional.fold(x, (1, 23), (1, 3), stride=(1, 2))[:, 0, 0],
        lambda p, x: p.signal.overlap_add(x, 2),
    ),
    "concat": (
        lambda x: sw.concat([x, x], -2),
        lambda t, x: t.cat([x, x], -2),
        lambda p, x: p.concat([x, x], -2),
    ),
    "split": (
        lambda x: sw.split(x, [4, -1], 2)[1],
        lambda t, x: x.split([4, 7], 2)[1],
        lambda p, x: p.split(x, [4, -1], 2)[1],
    ),
    "assign": (sw.assign, lambda t, x: x.clone(), lambda p, x: p.assign(x)),
}
for mode in ["none", "sum", "mean"]:
    FUNCTIONS[f"ctc_loss, {mode}"] = (
        lambda x, mode=mode: sw.ctc_loss(x, *CTC, reduction=mode),
        lambda t, x, mode=mode: t.nn.functional.ctc_loss(
            x.log_softmax(-1), *map(t.tensor, CTC), reduction=mode
        ),
        lambda p, x, mode=mode: p.nn.functional.ctc_loss(x, *map(p.to_tensor, CTC), reduction=mode),
    )


def assert_agrees(ours, theirs, to_peer):
    point = random(*SHAPE, dtype="float64")
    x, peer_x = sw.tensor(point, requires_grad=True), to_peer(point)
    y, peer_y = ours(x), theirs(peer_x)
    weights = random(*y.shape, dtype="float64", seed=2)
    y.backward(weights)
    (peer_y * to_peer(weights)).sum().backward()
    # The peers' CTC rounds log-probabilities of about 100 at each of 30 frames.
    assert_close(y, peer_y.detach().numpy(), scale=300)
    assert_close(x.grad, peer_x.grad.numpy(), scale=300)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_torch(torch, name):
    ours, theirs, _ = FUNCTIONS[name]
    assert_agrees(ours, lambda x: theirs(torch, x), lambda array: torch.tensor(array, requires_grad=True))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_paddle(paddle, name):
    ours, _, theirs = FUNCTIONS[name]
    assert_agrees(
        ours, lambda x: theirs(paddle, x), lambda array: paddle.to_tensor(array, stop_gradient=False)
    )


def test_norm_by_times_is_paddles(paddle):
    assert_agrees(
        lambda x: sw.ctc_loss(x, *CTC, norm_by_times=True),
        lambda x: paddle.nn.functional.ctc_loss(
            x, *map(paddle.to_tensor, CTC), 0, "none", norm_by_times=True
        ),
        lambda array: paddle.to_tensor(array, stop_gradient=False),
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "int64", "float16", "bfloat16", "float64"])
def test_casts_of_values_in_range_are_torchs(torch, dtype):
    x = torch.tensor(20 * random(1000))
    assert torch.equal(torch.from_dlpack(sw.cast(x, dtype)), x.to(getattr(torch, dtype)))


# Some builds of Paddle truncate to the half types.
@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "int64", "float64"])
def test_casts_of_values_in_range_are_paddles(paddle, dtype):
    x = paddle.to_tensor(20 * random(1000))
    assert_equal(sw.cast(x, dtype), paddle.cast(x, dtype).numpy())
