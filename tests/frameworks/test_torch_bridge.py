"""What every operator of sternway.torch gets from the bridge."""

import pytest
import torch

import sternway as sw
import sternway.torch as swt
from sternway._frameworks import check_version
from sternway.torch._operator import Operator

LABELS = (torch.tensor([[1], [2]]), torch.tensor([3, 2]), torch.tensor([1, 1]))
FUNCTIONS = {
    "softmax": swt.softmax,
    "log_softmax": swt.log_softmax,
    "logsumexp": lambda x: swt.logsumexp(x, 1),
    "frame": lambda x: swt.frame(x, 2, 1),
    "overlap_add": lambda x: swt.overlap_add(x, 1),
    "ctc_loss": lambda x: swt.ctc_loss(x, *LABELS, reduction="none", from_logits=True),
    "direct": lambda x: torch.ops.sternway.softmax(x, -1, False),
}


def sample():
    torch.manual_seed(0)
    return torch.randn(3, 2, 4, dtype=torch.float64)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_batched_calls_and_gradients_equal_a_loop(name):
    function, x = FUNCTIONS[name], sample()
    assert torch.equal(torch.vmap(function)(torch.stack([x, -x])), torch.stack([function(x), function(-x)]))
    jacobian = torch.autograd.functional.jacobian
    assert torch.equal(jacobian(function, x, vectorize=True), jacobian(function, x))


def log_softmaxes(a, b, out):
    return sw.log_softmax(a, out=out and out[0]), sw.log_softmax(b, 0, out=out and out[1])


pair = Operator(
    "test_pair(Tensor a, Tensor b) -> (Tensor, Tensor)",
    log_softmaxes,
    save=lambda y, z, a, b: (y, z),
    backward=Operator(
        "test_pair_backward(Tensor y_grad, Tensor z_grad, Tensor y, Tensor z) -> (Tensor, Tensor)",
        lambda y_grad, z_grad, y, z, out: (sw.log_softmax_grad(y, y_grad), sw.log_softmax_grad(z, z_grad, 0)),
    ),
)


def test_several_inputs_and_results_with_no_shape_rule():
    a, b = sample().requires_grad_(), sample()[0].requires_grad_()
    compiled = torch.compile(lambda a, b: pair(a, b), fullgraph=True, dynamic=True, backend="aot_eager")
    for function, inputs in ((pair, (a, b)), (pair, (a.detach(), b)), (compiled, (a, b))):
        torch.testing.assert_close(function(*inputs), (a.log_softmax(-1), b.log_softmax(0)))
    assert torch.autograd.gradcheck(pair, (a, b), check_batched_grad=True)
    assert torch.autograd.gradcheck(pair, (a.detach(), b))
    grads = [torch.autograd.grad(sum(y.cos().sum() for y in f(a, b)), (a, b)) for f in (compiled, pair)]
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "direct"])
def test_inferred_results_fit_the_kernels(name, monkeypatch):
    """On a GPU, PyTorch allocates each result beforehand. This takes that route on the CPU."""

    def run(self, *arguments):
        out = self._empty_results(arguments)
        self._kernel(*arguments, out)
        return out

    def outcome(dtype):
        x = sample().to(dtype).transpose(0, 1).contiguous().transpose(0, 1).requires_grad_()
        y = FUNCTIONS[name](x)
        return y, torch.autograd.grad(y, x, y.detach(), retain_graph=True)

    expected = [outcome(dtype) for dtype in (torch.float32, torch.bfloat16)]
    monkeypatch.setattr(Operator, "run", run)
    torch.testing.assert_close([outcome(dtype) for dtype in (torch.float32, torch.bfloat16)], expected)


def test_meta_tensors_get_sternways_own_checks():
    x = torch.empty(2, 9, device="meta")
    assert torch.ops.sternway.frame(x, 4, 3, -1, [0, 1], False).shape == (2, 4, 3)
    with pytest.raises(sw.ValueError, match="frame_length is 10"):
        torch.ops.sternway.frame(x, 10, 3, -1, [0, 0], False)


def test_an_old_version_is_refused():
    for version in ("2.4.0", "2.16.0a0+git1f", "0.0.0"):
        check_version("PyTorch", version, (2, 4))
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.4 or later, but found 2\.3\.1\+cpu"):
        check_version("PyTorch", "2.3.1+cpu", (2, 4))
