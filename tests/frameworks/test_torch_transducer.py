"""The transducer losses of sternway.torch, against torchaudio, transformers and the float64 reference."""

import pickle

import numpy as np
import pytest
import torch
import torchaudio
from transformers.loss import loss_tdt

import sternway as sw
import sternway.torch as swt
from ctc_cases import assert_near
from rnnt_cases import batch_with_impossible_target, random_batch

THEIR_RNNT, THEIR_TDT = torchaudio.functional.rnnt_loss, loss_tdt.tdt_loss
DURATIONS = [0, 1, 2, 4]


def labels_of(batch):
    return [torch.tensor(x) for x in batch.labels]


def with_grad(function, logits, dtype=None):
    """The loss, and the gradient of a sum that weighs each sequence differently."""
    x = torch.tensor(logits, dtype=dtype, requires_grad=True)
    loss = function(x)
    (loss * torch.arange(1, loss.numel() + 1).view(loss.shape)).sum().backward()
    return loss.detach(), x.grad


def assert_same(ours, theirs, logits):
    for actual, expected in zip(with_grad(ours, logits), with_grad(theirs, logits), strict=True):
        assert actual.dtype == expected.dtype
        assert_near(actual, expected)


def tdt(function, batch, **options):
    """Takes the last classes of `batch` for durations."""
    classes = batch.logits.shape[-1] - len(DURATIONS)
    targets, *lengths = labels_of(batch)
    labels = (targets % (classes - 1), *lengths)
    return lambda x: function(x[..., :classes], x[..., classes:], *labels, classes - 1, DURATIONS, **options)


def batch_for_tdt():
    """Without the empty target, which transformers would divide by."""
    batch = random_batch(classes=11)
    batch.target_lengths[2] = 1
    return batch


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("blank", [0, 3, -1])
@pytest.mark.parametrize("options", [{}, {"clamp": 0.05}, {"fused_log_softmax": False}], ids=str)
def test_rnnt_agrees_with_torchaudio(reduction, blank, options):
    batch = random_batch(blank=blank)
    options = {"blank": blank, "reduction": reduction, **options}
    assert_same(
        lambda x: swt.RNNTLoss(**options)(x, *labels_of(batch)),
        lambda x: THEIR_RNNT(x, *labels_of(batch), **options),
        batch.logits,
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum", "mean_batch", "mean_volume"])
@pytest.mark.parametrize("sigma", [0.0, 0.05])
def test_tdt_agrees_with_transformers(reduction, sigma):
    batch = batch_for_tdt()
    options = {"sigma": sigma, "reduction": reduction}
    assert_same(tdt(swt.tdt_loss, batch, **options), tdt(THEIR_TDT, batch, **options), batch.logits)


def test_tdt_takes_tokens_and_durations_in_one_tensor():
    batch = batch_for_tdt()
    whole = tdt(lambda *parts: swt.tdt_loss(torch.cat(parts[:2], -1), None, *parts[2:]), batch)
    assert_same(whole, tdt(THEIR_TDT, batch), batch.logits)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_options_and_dtypes_agree_with_the_reference(dtype):
    batch, options = random_batch(dtype="float64"), {"fastemit_lambda": 0.3, "delay_penalty": 0.1}
    batch.logits = torch.tensor(batch.logits).to(getattr(torch, dtype)).double().numpy()
    losses, grad = batch.answer(np.arange(1, 5), **options)
    batch.logits[batch.padding] = np.nan
    actual = with_grad(
        lambda x: swt.rnnt_loss(x, *labels_of(batch), blank=0, reduction="none", **options),
        batch.logits,
        getattr(torch, dtype),
    )
    assert_near(actual[0], losses, "float64" if dtype == "float64" else "float32")
    assert_near(actual[1].double(), grad, dtype)


def test_takes_strided_logits_lists_and_spare_padding():
    batch = random_batch()

    def ours(x):
        strided = torch.nn.functional.pad(x, (0, 0, 0, 2, 0, 3)).permute(3, 2, 1, 0).contiguous()
        return swt.rnnt_loss(strided.permute(3, 2, 1, 0), *(x.tolist() for x in batch.labels), blank=0)

    assert_same(ours, lambda x: THEIR_RNNT(x, *labels_of(batch), blank=0), batch.logits)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_impossible_target_has_gradient_zero_under_an_infinite_one(dtype):
    batch = batch_with_impossible_target()
    x = torch.tensor(batch.logits, dtype=dtype, requires_grad=True)
    loss = swt.rnnt_loss(x, *labels_of(batch), blank=0, reduction="none")
    loss.backward(torch.tensor([1, torch.inf, 1, 1]))
    assert loss[1] == torch.inf
    assert not x.grad[1].any()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_labels_may_be_refilled_before_a_repeated_backward(dtype):
    batch = random_batch()
    _, expected = with_grad(lambda x: swt.rnnt_loss(x, *labels_of(batch), blank=0), batch.logits, dtype)
    x, labels = torch.tensor(batch.logits, dtype=dtype, requires_grad=True), labels_of(batch)
    loss = swt.rnnt_loss(x, *labels, blank=0)
    for each in labels:
        each.numpy()[:] = 1
    for retain in (True, False):
        assert torch.autograd.grad(loss, x, retain_graph=retain)[0].equal(expected)


def test_gradcheck_with_batched_gradients():
    batch = random_batch(frames=4, classes=7, labels=2, dtype="float64")
    x = torch.tensor(batch.logits, requires_grad=True)
    for loss in (
        lambda x: swt.rnnt_loss(x, *labels_of(batch), blank=0, reduction="none", delay_penalty=0.2),
        tdt(swt.tdt_loss, batch, sigma=0.1),
    ):
        assert torch.autograd.gradcheck(loss, x, check_batched_grad=True, fast_mode=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_to_one_graph(dynamic):
    batch = batch_for_tdt()
    labels = labels_of(batch)
    for loss in (lambda x: swt.rnnt_loss(x, *labels, blank=0), tdt(swt.tdt_loss, batch)):
        compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=dynamic)
        assert_same(compiled, loss, batch.logits)


def test_a_second_derivative_is_an_error():
    batch = random_batch()
    x = torch.tensor(batch.logits, requires_grad=True)
    (grad,) = torch.autograd.grad(swt.rnnt_loss(x, *labels_of(batch), blank=0), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        grad.square().sum().backward()


@pytest.mark.parametrize(
    ("index", "value", "words"),
    [(0, 7, r"targets\[0\]\[0\] is 7"), (0, 0, "blank"), (1, 10, "lengths"), (2, 6, "lengths")],
)
def test_a_bad_label_or_length_is_a_runtime_error(index, value, words):
    batch = random_batch()
    batch.labels[index].flat[0] = value
    with pytest.raises(RuntimeError, match=f"rnnt_loss.*{words}") as raised:
        swt.rnnt_loss(torch.tensor(batch.logits), *labels_of(batch), blank=0)
    assert isinstance(raised.value, sw.ValueError)


def test_tdt_needs_durations_and_takes_an_empty_batch():
    lengths = torch.zeros(0, dtype=torch.int32)
    arguments = (torch.zeros(0, 3, 2, 6), None, lengths.view(0, 1), lengths, lengths, 0)
    assert swt.tdt_loss(*arguments, [0, 1]) == 0
    with pytest.raises(sw.TypeError, match="durations is None"):
        swt.tdt_loss(*arguments, None)


def ran_here(loss):
    nodes = [loss.grad_fn]
    for node in nodes:
        nodes += {each for each, _ in node.next_functions} - {None, *nodes}
    return any("TransducerLoss" in node.name() for node in nodes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_patch_routes_torchaudio_and_transformers_until_its_block_ends(dtype):
    batch = batch_for_tdt()
    x, labels = torch.tensor(batch.logits, dtype=dtype, requires_grad=True), labels_of(batch)
    by_keyword = dict(zip(("targets", "logit_lengths", "target_lengths"), labels, strict=True))

    def losses():
        return [
            torchaudio.functional.rnnt_loss(x, *labels, 0),
            pickle.loads(pickle.dumps(torchaudio.functional.rnnt_loss))(**by_keyword, logits=x, blank=0),
            torchaudio.transforms.RNNTLoss(blank=0, reduction="none")(x, *labels),
            tdt(loss_tdt.tdt_loss, batch)(x),
        ]

    with swt.patch():
        ours = losses()
    for actual, expected in zip(ours, losses(), strict=True):
        assert ran_here(actual)
        assert not ran_here(expected)
        torch.testing.assert_close(actual, expected, atol=0, rtol=8 * torch.finfo(dtype).eps)


def test_patch_reaches_libraries_that_are_imported_later(run_python):
    program = """
import sys, torch, sternway.torch
with sternway.torch.patch():
    assert "torchaudio" not in sys.modules and "transformers" not in sys.modules
    import torchaudio
    one = torch.ones(1, dtype=torch.int32)
    arguments = torch.zeros(1, 1, 2, 3, requires_grad=True), one[None], one, one
    print(torchaudio.transforms.RNNTLoss()(*arguments).grad_fn.name())
print(torchaudio.transforms.RNNTLoss()(*arguments).grad_fn.name())
"""
    assert ["Transducer" in line for line in run_python("-c", program).splitlines()] == [True, False]
