"""Under `patch()`, whatever worked with PyTorch's `ctc_loss` still works and gives the same answer."""

import contextlib
import copy
import functools
import inspect
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

# PyTorch 2.16 has dropped the public names of these four.
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace
from torch.testing._internal.two_tensor import TwoTensor

import sternway as sw
import sternway.torch as swt
from sternway.torch import _patch

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|batching rule)")

ORIGINAL = F.ctc_loss
LABELS = (torch.tensor([[1, 2], [3, 1]]), torch.tensor([5, 4]), torch.tensor([2, 1]))
LISTS = (LABELS[0], [5, 4], [2, 1])


def logits():
    torch.manual_seed(0)
    return torch.randn(5, 2, 4, dtype=torch.float64, requires_grad=True)


def losses(x, labels=LABELS):
    return F.ctc_loss(x.log_softmax(-1), *labels, reduction="none")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.CTCLoss()

    def forward(self, x, targets, frames, labels):
        x = x.log_softmax(-1)
        return self.layer(x, targets, frames, labels) + F.ctc_loss(x, targets, frames, labels, 0, "sum")


class Subclass(torch.Tensor):
    pass


def reloaded(module):
    file = io.BytesIO()
    save(module, file)
    module = load(io.BytesIO(file.getvalue()))
    assert "sternway" not in str(module.inlined_graph)
    return module


def with_grad(function):
    return lambda x: (y := function(x), torch.autograd.grad(y.sum(), x))


def edited_in_place(x):
    loss = F.ctc_loss(x.log_softmax(-1), *LABELS)
    loss /= 2
    return loss


def grown(x):
    log_probs = x.log_softmax(-1).detach().requires_grad_()
    F.ctc_loss(log_probs, *LABELS).backward()
    results = (log_probs.grad, losses(x).detach(), losses(x.detach()))
    return [y.resize_(100).shape for y in results]


def under_device_mode(function):
    def call(x):
        with torch.device("cpu"):
            return function(x)

    return call


def vmap_over_backward(x):
    y = losses(x)
    return torch.vmap(lambda v: torch.autograd.grad(y, x, v))(torch.eye(2).double())


def by_keyword(x):
    names = ("target_lengths", "input_lengths", "targets", "log_probs")
    return F.ctc_loss(**dict(zip(names, (*LABELS[::-1], x.log_softmax(-1)), strict=True)), blank=0)


def wrapped_and_compiled(x):
    doubled = functools.wraps(F.ctc_loss)(lambda *args: 2 * F.ctc_loss(*args))
    return torch.compile(lambda x: doubled(x, *LABELS), backend="eager")(x)


USES = {
    "jacobian": lambda x: torch.autograd.functional.jacobian(losses, x, vectorize=True),
    "gradcheck": lambda x: torch.autograd.gradcheck(losses, x, check_batched_grad=True),
    "vmap over backward": vmap_over_backward,
    "func.grad": lambda x: torch.func.grad(lambda x: losses(x).sum())(x),
    "compiled func.grad": lambda x: torch.compile(
        torch.func.grad(lambda x: losses(x, LISTS).sum()), backend="aot_eager"
    )(x.detach()),
    "script": with_grad(lambda x: reloaded(script(Model()))(x, *LABELS)),
    "script itself": lambda x: script(F.ctc_loss)(x, *LABELS),
    "trace": with_grad(lambda x: reloaded(trace(Model(), (x, *LABELS)))(x, *LABELS)),
    "symbolic_trace": with_grad(lambda x: copy.deepcopy(torch.fx.symbolic_trace(Model()))(x, *LABELS)),
    "subclass": with_grad(lambda x: losses(x.as_subclass(Subclass))),
    "compiled subclass": lambda x: torch.compile(losses, backend="eager")(x.detach().as_subclass(Subclass)),
    "dispatch subclass": lambda x: losses(TwoTensor(x.detach(), 2 * x.detach())).b,
    "mode": with_grad(under_device_mode(losses)),
    "wrapped and compiled": wrapped_and_compiled,
    "meta": lambda x: losses(x.to("meta"), LISTS).shape,
    "keywords": with_grad(by_keyword),
    "in place": with_grad(edited_in_place),
    "resize_": grown,
    "zero tensor upstream": with_grad(lambda x: losses(x).sgn()),
}


@pytest.mark.parametrize("use", USES)
def test_gives_what_pytorch_gives(use):
    with swt.patch():
        actual = USES[use](logits())
    torch.testing.assert_close(actual, USES[use](logits()))


def is_ours(loss):
    return "FusedCtcLoss" in loss.grad_fn.name()


def test_what_pytorch_cannot_capture_whole_is_captured_as_sternways():
    x = logits()
    expected = Model()(x, *LABELS)
    compiled = torch.compile(Model(), fullgraph=True, backend="aot_eager")
    with swt.patch():
        exported = torch.export.export(Model(), (x, *LABELS)).module()
        for function in (exported, compiled):
            torch.testing.assert_close(under_device_mode(lambda x, f=function: f(x, *LABELS))(x), expected)
        graph = torch._dynamo.export(Model())(x, *LABELS).graph_module.code
        assert "sternway.ctc_loss" in graph  # so that the cache on disk tells the two apart
        assert is_ours(under_device_mode(losses)(x))
        with FakeTensorMode() as mode:
            assert losses(mode.from_tensor(x), (mode.from_tensor(LISTS[0]), *LISTS[1:])).shape == (2,)


@pytest.mark.parametrize("made_under", [contextlib.nullcontext, swt.patch])
def test_a_torch_function_override_is_found(made_under):
    with made_under():
        table = {F.ctc_loss: "overridden"}

    class Overriding(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            assert func is F.ctc_loss
            return table[func], kwargs["blank"]

    with swt.patch():
        assert F.ctc_loss(logits(), LABELS[0].as_subclass(Overriding), *LABELS[1:], 3) == ("overridden", 3)


def test_it_passes_for_pytorchs_function():
    with swt.patch():
        assert inspect.signature(F.ctc_loss) == inspect.signature(ORIGINAL)
        for name in ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__"):
            assert getattr(F.ctc_loss, name) == getattr(ORIGINAL, name)
        pickled = pickle.dumps(F.ctc_loss)
        assert pickle.loads(pickled) is copy.deepcopy(F.ctc_loss) is F.ctc_loss
        with pytest.raises(RuntimeError, match="must not be empty"):
            F.ctc_loss(torch.zeros(0, 2, 4), LABELS[0], [0, 0], [0, 0])
    assert pickle.loads(pickled) is ORIGINAL


def test_it_lasts_until_the_last_block_ends():
    first = swt.patch()
    with pytest.raises(KeyError), swt.patch():  # noqa: PT012
        with first:
            pass
        assert is_ours(losses(logits()))
        assert is_ours(torch.nn.CTCLoss()(logits(), *LABELS))
        raise KeyError
    assert F.ctc_loss is ORIGINAL


def test_a_gpu_that_cannot_load_the_kernels_is_left_to_pytorch(monkeypatch):
    probed = []

    def launch(device, targets):
        probed.append(device)
        if device == "cuda:1":
            raise sw.DeviceError("no kernel image is available")

    monkeypatch.setattr(sw, "zeros", lambda shape, device: device)
    monkeypatch.setattr(sw, "ctc_loss", launch)
    monkeypatch.setattr(_patch, "ctc_loss", lambda *_: torch.tensor(1))
    monkeypatch.setattr(F, "ctc_loss", lambda *_: torch.tensor(2))
    with FakeTensorMode():
        scores = [torch.empty(5, 2, 4, device=f"cuda:{index}") for index in (0, 1, 0, 1)]
    with swt.patch():
        routes = [F.ctc_loss(x, *LABELS).item() for x in scores]
    _patch._kernels_load_on.cache_clear()
    assert (routes, probed) == ([1, 2, 1, 2], ["cuda:0", "cuda:1"])
