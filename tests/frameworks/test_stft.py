"""examples/stft against PyTorch's and Paddle's transforms, with their gradients."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

paddle = pytest.importorskip("paddle")
example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "stft" / "stft.py"))

SIZE, HOP = 16, 5
WINDOW = np.hanning(SIZE + 1)[:-1]


def draw(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 2)) @ np.array([1, 1j])


def in_torch(function, values):
    x = torch.tensor(values, requires_grad=True)
    y = function(x, torch.tensor(WINDOW))
    y.backward(torch.tensor(draw(*y.shape)))
    return y.detach().numpy(), x.grad.resolve_conj().numpy()


def in_paddle(function, values):
    x = paddle.to_tensor(values, stop_gradient=False)
    y = function(x, paddle.to_tensor(WINDOW))
    y.backward(paddle.to_tensor(draw(*y.shape)))
    return y.numpy(), x.grad.numpy()


@pytest.mark.parametrize(("name", "shape"), [("stft", (2, 53)), ("istft", (2, SIZE, 9))])
def test_equals_pytorch_and_paddle(name, shape, monkeypatch):
    import sternway.paddle

    options = {"onesided": False} | ({"return_complex": True} if name == "istft" else {})
    values = draw(*shape)
    ours = in_torch(lambda x, window: example[name](x, window, HOP), values)
    for_torch = options | {"return_complex": True}
    theirs = [in_torch(lambda x, w: getattr(torch, name)(x, SIZE, HOP, window=w, **for_torch), values)]

    def paddles(x, window):
        return getattr(paddle.signal, name)(x, SIZE, HOP, window=window, **options)

    theirs.append(in_paddle(paddles, values))
    monkeypatch.setattr(paddle.signal, "frame", sternway.paddle.frame)
    monkeypatch.setattr(paddle.signal, "overlap_add", sternway.paddle.overlap_add)
    theirs.append(in_paddle(paddles, values))
    for other in theirs:
        for actual, expected in zip(ours, other, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-12)
