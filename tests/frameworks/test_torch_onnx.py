"""A model with sternway's operators, exported to ONNX and run by ONNX Runtime."""

import pytest
import torch

import sternway.torch as swt

onnxruntime = pytest.importorskip("onnxruntime")


class Model(torch.nn.Module):
    def forward(self, x):
        frames = swt.frame(x, 4, 3, 1, pad=(1, 2))
        masked = x.masked_fill(x[..., :1] < 0, -torch.inf)
        return (
            swt.overlap_add(swt.softmax(frames, 2), 2, -2),
            swt.overlap_add(swt.log_softmax(swt.frame(x, 2, 1)), 3),
            swt.logsumexp(frames, (1, -1), keepdim=True),
            swt.logsumexp(x),
            swt.softmax(masked, safe=True),
        )


@pytest.mark.parametrize(
    ("exported_first", "grad_mode"),
    [(False, torch.enable_grad), (True, torch.enable_grad), (True, torch.inference_mode)],
)
def test_the_exported_model_gives_the_same_results(exported_first, grad_mode, tmp_path):
    torch.manual_seed(0)
    model, example = Model().eval(), (torch.randn(2, 17, 5),)
    shapes = ({1: torch.export.Dim.AUTO},)
    with grad_mode():
        source = torch.export.export(model, example, dynamic_shapes=shapes) if exported_first else model
        torch.onnx.export(source, example, tmp_path / "model.onnx", dynamic_shapes=shapes, verbose=False)
    x = torch.randn(2, 30, 5)
    results = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(tuple(map(torch.as_tensor, results)), model(x))
