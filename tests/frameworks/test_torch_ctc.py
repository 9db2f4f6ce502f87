"""sternway.torch.ctc_loss against PyTorch's, in every form that PyTorch accepts."""

import functools
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import sternway as sw
import sternway.torch as swt
from ctc_cases import assert_near, batch_with_impossible_target, random_batch

fused = functools.partial(swt.ctc_loss, from_logits=True)


def drop_in(logits, *args, **options):
    return swt.ctc_loss(logits.log_softmax(-1), *args, **options)


def tensors(batch):
    return torch.tensor(batch.logits, requires_grad=True), *map(torch.tensor, batch.labels)


def assert_answers(batch, loss, grad, weights=1.0, reduction="mean"):
    expected_loss, expected_grad = batch.answer(weights, reduction)
    assert_near(loss.detach(), expected_loss, batch.logits.dtype.name)
    assert_near(grad, expected_grad, batch.logits.dtype.name)


@pytest.mark.parametrize("function", [fused, drop_in], ids=["fused", "drop_in"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("dtype", "blank"), [("float32", 0), ("float64", 6)])
def test_matches_pytorch(function, reduction, dtype, blank):
    batch = random_batch(dtype=dtype, blank=blank)
    batch.target_lengths[2] = 0
    weights = [1.0, -2.0, 0.5, 0.0] if reduction == "none" else 3.0
    x, *labels = tensors(batch)
    loss = function(x, *labels, blank, reduction)
    (loss * torch.tensor(weights)).sum().backward()
    assert loss.dtype == x.dtype
    assert_answers(batch, loss, x.grad, weights, reduction)


TARGETS = torch.tensor([[1, 2, 2], [3, 1, -100]])
ARGUMENT_FORMS = {
    "tuples": (3, TARGETS, (8, 6), (3, 2)),
    "lists of tensors": (3, TARGETS, list(torch.tensor([8, 6])), list(torch.tensor([3, 2]))),
    "concatenated": (3, torch.tensor([1, 2, 2, 3, 1]).int(), [8, 6], [3, 2]),
    "floating labels": (3, TARGETS.float(), (8, 6), (3, 2)),
    "narrow": (3, TARGETS.short(), torch.tensor([8, 6]).byte(), torch.tensor([3, 2]).short()),
    "unsigned": (3, TARGETS, torch.tensor([8, 6]).to(torch.uint64), torch.tensor([3, 2]).to(torch.uint16)),
    "numpy integers": (3, TARGETS, list(np.uint64([8, 6])), [np.int8(3), torch.tensor([2])], np.int64(0)),
    "tensor blank": (3, TARGETS, torch.Size([8, 6]), (3, 2), torch.tensor(0)),
    "columns": (3, TARGETS, torch.tensor([[8], [6]]), torch.tensor([[3], [2]])),
    "strided": (3, TARGETS.T.contiguous().T, torch.tensor(8).expand(2), torch.tensor([3, 2])),
    "no labels": (3, torch.tensor([]), (8, 6), (0, 0)),
    "no frames": (3, TARGETS, (8, 0), (3, 0)),
    "unbatched": (2, TARGETS[0], torch.tensor(8), torch.tensor(3)),
    "unbatched padded": (2, TARGETS[1:], (7,), (2,)),
}


@pytest.mark.parametrize("form", ARGUMENT_FORMS)
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_accepts_what_pytorch_accepts(form, reduction):
    rank, *labels = ARGUMENT_FORMS[form]
    torch.manual_seed(0)
    x = torch.randn((8, 2, 4) if rank == 3 else (8, 4), dtype=torch.float64, requires_grad=True)
    expected = F.ctc_loss(x.log_softmax(-1), *labels, reduction=reduction)
    actual = drop_in(x, *labels, reduction=reduction)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))


def test_a_target_that_cannot_fit_has_gradient_zero():
    batch = batch_with_impossible_target()
    for zero_infinity, expected in ((False, torch.inf), (True, 0)):
        x, *labels = tensors(batch)
        loss = swt.CTCLoss(0, "none", zero_infinity, from_logits=True)(x, *labels)
        loss.sum().backward()
        assert loss[1] == expected
        assert_answers(batch, loss.nan_to_num(posinf=0), x.grad, reduction="none")


ROUTES = {
    "fused": fused,
    "deferred": lambda x, *args, **options: fused(x.half(), *args, **options),
    "compiled": torch.compile(fused, fullgraph=True, backend="aot_eager_decomp_partition"),
}


@pytest.mark.parametrize("factor", [torch.inf, torch.nan])
@pytest.mark.parametrize(("route", "retain_graph"), [("fused", True), *((route, False) for route in ROUTES)])
def test_padding_and_impossible_targets_keep_gradient_zero_under_any_factor(route, factor, retain_graph):
    batch = batch_with_impossible_target()
    x, *labels = tensors(batch)
    (ROUTES[route](x, *labels, zero_infinity=True) * factor).backward(retain_graph=retain_graph)
    assert not x.grad[0, 0].isfinite().any()
    assert not x.grad[:, 1].any()
    assert not x.grad[batch.input_lengths[2] :, 2].any()


@pytest.mark.parametrize("route", ROUTES)
def test_labels_may_be_refilled_before_backward(route):
    batch = random_batch()
    x, *labels = tensors(batch)
    loss = ROUTES[route](x, *labels, zero_infinity=True)
    labels[0].numpy().fill(1)
    labels[1] //= 2
    labels[2].numpy().fill(1)
    for retain_graph in (False,) if route == "compiled" else (True, False):
        (grad,) = torch.autograd.grad(loss, x, retain_graph=retain_graph)
        assert_near(grad, batch.answer(1.0, "mean")[1], "float16" if route == "deferred" else "float32")


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_gradcheck(from_logits, reduction):
    x, *labels = tensors(random_batch(7, 2, 4, 3, dtype="float64"))
    function = swt.CTCLoss(reduction=reduction, from_logits=from_logits)
    assert torch.autograd.gradcheck(lambda x: function(x, *labels), x)


def test_each_backward_under_retain_graph_is_right():
    batch = random_batch()
    x, *labels = tensors(batch)
    loss = fused(x, *labels)
    factors = (2.0, 0.0, -3.0)
    grads = [torch.autograd.grad(loss * k, x, retain_graph=True)[0].neg_() for k in factors]
    for factor, grad in zip(factors, grads, strict=True):
        assert_answers(batch, loss, grad, -factor)


@pytest.mark.parametrize("batch_major", [False, True])
def test_autograd_keeps_the_gradient_without_a_copy(batch_major):
    batch = random_batch()
    x, *labels = tensors(batch)
    leaf = x.detach().transpose(0, 1).contiguous().requires_grad_() if batch_major else x
    loss = fused(leaf.transpose(0, 1) if batch_major else leaf, *labels)
    address = loss.grad_fn.saved_tensors[0].data_ptr()
    (loss * 2).backward()
    assert leaf.grad.data_ptr() == address
    assert_answers(batch, loss, leaf.grad.transpose(0, 1) if batch_major else leaf.grad, 2.0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_loss_scaling_acts_before_a_half_gradient_is_rounded(dtype):
    batch = random_batch()
    batch.logits[..., 3] -= 18  # a probability that float16 cannot hold unscaled
    batch.targets[batch.targets == 3] = 4
    x = torch.tensor(batch.logits).to(getattr(torch, dtype)).requires_grad_()
    batch.logits = x.detach().float().numpy()
    loss = fused(x, *map(torch.tensor, batch.labels), reduction="sum")
    (loss * 32768).backward()
    expected_loss, expected_grad = batch.answer(32768.0, "sum")
    assert (loss.dtype, x.grad.dtype) == (torch.float32, x.dtype)
    assert_near(loss.detach(), expected_loss)
    assert_near(x.grad.float(), expected_grad, dtype)
    assert_near(x.grad[..., 3].float(), expected_grad[..., 3], dtype)


def test_autocast():
    features, *labels = tensors(random_batch())
    layer = torch.nn.Linear(7, 7)
    with torch.autocast("cpu", torch.bfloat16):
        log_probs = layer(features).log_softmax(-1)
        actual, expected = swt.ctc_loss(log_probs, *labels), F.ctc_loss(log_probs, *labels)
    assert (log_probs.dtype, actual.dtype) == (torch.bfloat16, expected.dtype)
    assert_near(actual.detach(), expected.detach())
    grads = [torch.autograd.grad(y, layer.weight, retain_graph=True)[0] for y in (actual, expected)]
    assert_near(*grads, "bfloat16")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(mode):
    batch = random_batch()
    with mode():
        loss = fused(*tensors(batch))
    assert not loss.requires_grad
    assert_near(loss, batch.answer(reduction="mean")[0])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    batch = random_batch()
    x, *labels = tensors(batch)
    loss = checkpoint(lambda x: fused(x.clone(), *labels), x, use_reentrant=reentrant)
    (loss * 2).backward(retain_graph=True)
    (loss * 3).backward()
    assert_answers(batch, loss, x.grad, 5.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_probs": torch.zeros(8, 2, 4, device="meta")}, "log_probs is on meta.*cpu and cuda"),
        ({"log_probs": torch.zeros(8)}, r"log_probs has shape \[8\]"),
        ({"log_probs": [0.0]}, "log_probs is a list"),
        ({"log_probs": torch.zeros(8, 2, 4, dtype=torch.int64)}, "int64"),
        ({"target_lengths": (3, 3)}, r"targets\[1\]\[2\] is -100"),
        ({"input_lengths": (9, 6)}, r"input_lengths\[0\] is 9"),
        ({"input_lengths": torch.tensor([8.0, 6.0])}, "input_lengths has dtype float32"),
        ({"input_lengths": None}, "input_lengths must be a tensor or a sequence"),
        ({"blank": 2}, "which is the blank"),
        ({"reduction": "average"}, "reduction.*average"),
    ],
)
def test_errors_name_the_argument(change, message):
    arguments = {
        "log_probs": torch.zeros(8, 2, 4, requires_grad=True),
        "targets": TARGETS,
        "input_lengths": (8, 6),
        "target_lengths": (3, 2),
    }
    with pytest.raises(sw.Error, match=message) as caught:
        swt.ctc_loss(**arguments | change)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), RuntimeError)
