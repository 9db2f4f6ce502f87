"""The other operators of sternway.torch against PyTorch's, and all of them under tracers."""

import pytest
import torch
import torch._inductor.config
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import sternway as sw
import sternway.torch as swt
from ctc_cases import assert_near, random_batch


def overlap_add_by_padding(frames, hop):
    """From [..., frames, length]."""
    last = frames.shape[-2] - 1
    return sum(F.pad(f, (i * hop, (last - i) * hop)) for i, f in enumerate(frames.unbind(-2)))


OPERATORS = {
    "softmax": (lambda x: swt.softmax(x, 1), lambda x: x.softmax(1)),
    "log_softmax": (lambda x: swt.log_softmax(x, dim=-1), lambda x: x.log_softmax(-1)),
    "logsumexp": (lambda x: swt.logsumexp(x, 1), lambda x: x.logsumexp(1)),
    "logsumexp axes": (lambda x: swt.logsumexp(x, (0, -1), True), lambda x: x.logsumexp((0, 2), True)),
    "logsumexp all": (swt.logsumexp, lambda x: x.logsumexp((0, 1, 2))),
    "frame": (lambda x: swt.frame(x, 4, 3), lambda x: x.unfold(-1, 4, 3).mT),
    "frame axis 0": (lambda x: swt.frame(x, 2, 1, 0), lambda x: x.unfold(0, 2, 1).movedim(-1, 1)),
    "frame padded": (
        lambda x: swt.frame(x, 2, 3, pad=(1, 2), frames_first=True),
        lambda x: F.pad(x, (1, 2)).unfold(-1, 2, 3),
    ),
    "overlap_add": (lambda x: swt.overlap_add(x, 2), lambda x: overlap_add_by_padding(x.mT, 2)),
    "overlap_add axis 0": (
        lambda x: swt.overlap_add(x, 5, 0),
        lambda x: overlap_add_by_padding(x.movedim(-1, 0), 5).T,
    ),
    "overlap_add frames first": (
        lambda x: swt.overlap_add(x, 4, frames_first=True),
        lambda x: overlap_add_by_padding(x, 4),
    ),
}


def sample(dtype=torch.float64):
    torch.manual_seed(0)
    return torch.randn(4, 3, 9).to(dtype).transpose(0, 1).requires_grad_()


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", OPERATORS)
def test_matches_pytorch(name, dtype):
    function, reference = OPERATORS[name]
    x = sample(getattr(torch, dtype))
    exact = x.detach().double().requires_grad_()
    y, expected = function(x), reference(exact)
    y_grad = torch.randn_like(y)
    y.backward(y_grad)
    expected.backward(y_grad.double())
    assert y.dtype == x.dtype
    assert_near(y.detach().double(), expected.detach(), dtype)
    assert_near(x.grad.double(), exact.grad, dtype)


@pytest.mark.parametrize("name", OPERATORS)
def test_gradcheck(name):
    assert torch.autograd.gradcheck(OPERATORS[name][0], sample(), fast_mode=True)


def test_dtypes_follow_pytorch():
    integers = torch.arange(6).reshape(2, 3)
    torch.testing.assert_close(swt.logsumexp(integers, 1), integers.logsumexp(1))
    torch.testing.assert_close(swt.softmax(integers, 0, torch.float64), integers.double().softmax(0))
    assert torch.equal(swt.frame(integers, 2, 1, frames_first=True), integers.unfold(1, 2, 1))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_out_is_pytorchs(name):
    ours, x = getattr(swt, name), sample().detach()
    expected = getattr(torch, name)(x, 1)
    for out in (torch.empty_like(expected), x.new_empty(0), x.new_empty(*expected.shape, 2)[..., 0]):
        assert ours(x, 1, out=out) is out
        torch.testing.assert_close(out, expected)
    compiled = torch.compile(lambda x, out: ours(x, 1, out=out), fullgraph=True, backend="aot_eager")
    compiled(x, out.zero_())
    torch.testing.assert_close(out, expected)
    with pytest.raises(RuntimeError, match=r"out must be a torch\.float64"):
        ours(x, 1, out=out.float())
    with pytest.raises(RuntimeError, match="has no gradient"):
        ours(sample(), 1, out=out)
    product = out * sample().sum()
    ours(x, 1, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_masked_rows_have_gradient_zero():
    x = torch.full((2, 3), -torch.inf, requires_grad=True)
    y = swt.softmax(x, safe=True)
    (y.sum() + swt.logsumexp(x, 1).exp().sum()).backward()
    assert not y.any()
    assert not x.grad.any()


def test_empty_and_scalar_input():
    assert swt.softmax(torch.tensor(3.0)) == 1
    assert swt.logsumexp(torch.empty(2, 0), 1).tolist() == [-torch.inf] * 2
    frames = torch.empty(4, 0, requires_grad=True)
    swt.overlap_add(frames, 2).sum().backward()
    assert frames.grad.shape == (4, 0)


def test_a_lazily_negated_input_is_read_with_its_sign():
    x = torch.randn(5, dtype=torch.complex64).conj().imag
    assert x.is_neg()
    torch.testing.assert_close(swt.softmax(x), x.softmax(-1))


def test_changing_a_saved_result_is_an_error():
    y = swt.softmax(sample())
    y.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: swt.softmax(x, 3), "axis is 3"),
        (lambda x: swt.logsumexp(x, (1, -2)), "twice"),
        (lambda x: swt.frame(x, 10, 1), "frame_length is 10"),
        (lambda x: swt.frame(x, 2, 0), "hop_length is 0"),
        (lambda x: swt.overlap_add(x[0, 0], 1), r"x has shape \[9\]"),
        (lambda x: swt.log_softmax(x.to("meta")), "input is on meta"),
    ],
)
def test_errors(call, message):
    with pytest.raises(sw.Error, match=message):
        call(sample())


LABELS = (torch.tensor([[1, 2]] * 4), torch.tensor([3, 3, 2, 3]), torch.tensor([2, 1, 2, 0]))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ctc_loss", (*LABELS, 0, "mean", False, True)),
        ("ctc_loss", (*LABELS, 0, "none", True, False)),
        ("softmax", (1, False)),
        ("log_softmax", (-1,)),
        ("logsumexp", ([0, -1], True)),
        ("logsumexp", ([], False)),
        ("frame", (4, 3, -1, [1, 2], False)),
        ("frame", (2, 1, 0, [0, 0], False)),
        ("overlap_add", (2, -1, True)),
        ("overlap_add", (2, 0, False)),
    ],
)
def test_opcheck(name, arguments):
    outcomes = torch.library.opcheck(getattr(torch.ops.sternway, name).default, (sample(), *arguments))
    assert set(outcomes.values()) == {"SUCCESS"}


def every_operator(x, targets, input_lengths, target_lengths):
    """From [B, T, V]."""
    x = swt.overlap_add(swt.frame(x, 3, 1, pad=(1, 1)), 1)[..., 1:-1]
    x = (x + swt.softmax(x, 1) - swt.logsumexp(x, 0)).transpose(0, 1)
    labels = (targets, input_lengths, target_lengths)
    patched = torch.nn.CTCLoss()(swt.log_softmax(x), *labels)
    return patched + swt.ctc_loss(x, *labels, reduction="sum", from_logits=True)


def assert_same_as_eager(traced, frames, lengths_as=torch.tensor):
    batch = random_batch(frames)
    x = torch.tensor(batch.logits).transpose(0, 1).contiguous().requires_grad_()
    labels = (torch.tensor(batch.targets), *(lengths_as(n.tolist()) for n in batch.labels[1:]))
    actual, expected = traced(x, *labels), every_operator(x, *labels)
    assert_near(actual.detach(), expected.detach())
    assert_near(*(torch.autograd.grad(y, x)[0] for y in (actual, expected)))


def test_compile_with_inductor(monkeypatch):
    monkeypatch.setenv("CI", "true")  # as on users' build servers, where Inductor makes more checks
    # Probing for vector instructions and precompiling their headers would take longer than the rest.
    scalar_code = {"cpp.simdlen": 1, "cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    with swt.patch(), torch._inductor.config.patch(scalar_code):
        assert_same_as_eager(torch.compile(every_operator, fullgraph=True), 20)


def test_compile_with_dynamic_shapes_and_tuples():
    torch.compiler.reset()
    compiled = torch.compile(every_operator, fullgraph=True, dynamic=True, backend="aot_eager")
    with swt.patch():
        assert_same_as_eager(compiled, 20)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_same_as_eager(compiled, 31)
        assert_same_as_eager(compiled, 20, tuple)


def test_a_trace_with_real_tensors_records_the_operators():
    batch = random_batch(seed=1)
    example = (torch.tensor(batch.logits).transpose(0, 1), *map(torch.tensor, batch.labels))
    with swt.patch():
        assert_same_as_eager(make_fx(every_operator)(*example), 20)
