"""sternway.torch on a GPU, against float64 PyTorch on the CPU."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import sternway as sw
import sternway.torch as swt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

# Relative to the largest expected value: one rounding for the half types (with margin), and the
# library's bound on a CTC gradient for the others.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
HALF_TYPES = [torch.float16, torch.bfloat16]
OPERATORS = {
    "softmax": (lambda x: swt.softmax(x, 1), lambda x: x.softmax(1)),
    "log_softmax": (swt.log_softmax, lambda x: x.log_softmax(-1)),
    "logsumexp": (lambda x: swt.logsumexp(x, (0, -1)), lambda x: x.logsumexp((0, -1))),
    "logsumexp_all": (swt.logsumexp, lambda x: x.logsumexp((0, 1, 2))),
    "frame": (
        lambda x: swt.frame(x, 9, 4, pad=(2, 3)),
        lambda x: F.pad(x, (2, 3)).unfold(-1, 9, 4).transpose(-1, -2),
    ),
    "overlap_add": (
        lambda x: swt.overlap_add(x, 3),
        lambda x: F.fold(x, (1, 3 * 66 + 5), (1, 5), stride=(1, 3)).flatten(1),
    ),
}


def assert_near(actual, expected, dtype=torch.float32):
    expected = expected.detach().double().cpu()
    bound = TOLERANCE[dtype] * expected.abs().max().item()
    torch.testing.assert_close(actual.detach().double().cpu(), expected, rtol=0, atol=bound)


def problem(frames=60, batch=5, classes=29, labels=12, seed=0, dtype=torch.float32):
    """Logits, and (targets, input lengths, target lengths), on the CPU. Every target fits."""
    torch.manual_seed(seed)
    logits = torch.randn(frames, batch, classes).to(dtype)
    targets = torch.randint(1, classes, (batch, labels))
    input_lengths = torch.randint(2 * labels, frames + 1, (batch,))
    target_lengths = torch.randint(1, labels + 1, (batch,))
    return logits, (targets, input_lengths, target_lengths)


def on_gpu(tensors):
    return [x.cuda() for x in tensors]


def theirs(logits, *labels, **options):
    return F.ctc_loss(logits.log_softmax(-1), *labels, **options)


def ours(logits, *labels, **options):
    return swt.ctc_loss(logits, *labels, from_logits=True, **options)


def with_grad(function, x, *args, weights=None, **options):
    x = x.detach().requires_grad_()
    y = function(x, *args, **options)
    (grad,) = torch.autograd.grad(y, x, torch.ones_like(y) if weights is None else weights.to(y))
    return y.detach(), grad


def assert_matches_pytorch(result, logits, labels, **options):
    loss, grad = with_grad(theirs, logits.double(), *labels, **options)
    assert result[0].is_cuda
    assert result[1].dtype == logits.dtype
    assert_near(result[0], loss, result[0].dtype)
    assert_near(result[1], grad, logits.dtype)


@contextlib.contextmanager
def no_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def stall():
    """Keeps the current stream busy for about half a second."""
    torch.cuda._sleep(10**9)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("shape", [(60, 5, 29, 12), (30, 3, 5001, 7), (1500, 2, 32, 700)], ids=str)
def test_ctc_matches_float64(shape, reduction, dtype):
    logits, labels = problem(*shape, dtype=dtype)
    weights = torch.arange(1.0, shape[1] + 1) if reduction == "none" else torch.tensor(512.0)
    options = {"reduction": reduction, "weights": weights}
    result = with_grad(ours, logits.cuda(), *on_gpu(labels), **options)
    assert result[0].dtype == torch.promote_types(dtype, torch.float32)
    assert_matches_pytorch(result, logits, labels, **options)


def test_patch_serves_cuda_tensors():
    logits, labels = problem()
    with swt.patch():
        result = with_grad(theirs, logits.cuda(), *labels)
        # Only the true derivative is never positive.
        _, direct = with_grad(F.ctc_loss, logits.cuda().log_softmax(-1), *labels)
    assert_matches_pytorch(result, logits, labels)
    assert direct.max() <= 1e-6


@pytest.mark.parametrize("targets_on", ["cpu", "cuda"])
@pytest.mark.parametrize("lengths_on", ["cpu", "cuda", "tuple"])
@pytest.mark.parametrize("concatenated", [False, True])
def test_labels_and_lengths_on_either_side(targets_on, lengths_on, concatenated):
    logits, labels = problem()
    targets, *lengths = labels
    if concatenated:
        targets = torch.cat([row[:n] for row, n in zip(targets, lengths[1], strict=True)]).int()
    lengths = [tuple(x.tolist()) if lengths_on == "tuple" else x.to(lengths_on) for x in lengths]
    result = with_grad(ours, logits.cuda(), targets.to(targets_on), *lengths)
    assert_matches_pytorch(result, logits, labels)


def test_cpu_scores_take_cuda_labels():
    logits, labels = problem()
    assert torch.equal(ours(logits, *on_gpu(labels)), ours(logits, *labels))


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0)], ids=["batch-major", "class-major"])
def test_transposed_scores(order):
    logits, labels = problem()
    transposed = logits.cuda().permute(order).contiguous().permute(order)
    assert_matches_pytorch(with_grad(ours, transposed, *labels), logits, labels)


def test_unbatched_input():
    logits, (targets, _, _) = problem(batch=1)
    labels = (targets[0], torch.tensor(60), torch.tensor(12))
    result = with_grad(ours, logits[:, 0].cuda(), *on_gpu(labels), reduction="none")
    assert_matches_pytorch(result, logits[:, 0], labels, reduction="none")


def test_a_target_that_cannot_fit_leaves_its_neighbours_alone():
    logits, labels = problem()
    labels[1][2], labels[2][2] = 3, 9
    options = {"reduction": "none", "zero_infinity": True}
    result = with_grad(ours, logits.cuda(), *on_gpu(labels), **options)
    assert_matches_pytorch(result, logits, labels, **options)
    assert ours(logits.cuda(), *on_gpu(labels), reduction="none")[2] == torch.inf


def test_a_bad_label_raises_from_the_host_and_is_nan_from_the_device():
    logits, labels = problem()
    labels[0][1, 0] = 29
    with pytest.raises(sw.Error, match=r"targets\[1\]\[0\] is 29"):
        ours(logits.cuda(), *labels)
    loss = ours(logits.cuda(), *on_gpu(labels), reduction="none")
    assert loss.isnan().tolist() == [False, True, False, False, False]


def test_gradcheck_on_unnormalised_scores():
    scores, labels = problem(8, 2, 4, 3, dtype=torch.float64)
    x = scores.cuda().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: swt.ctc_loss(x, *labels, reduction="none"), x)


def test_the_same_bits_on_every_run():
    logits, labels = problem(300, 16, 5, 100)
    first, *others = (with_grad(ours, logits.cuda(), *labels) for _ in range(4))
    for other in others:
        assert torch.equal(other[0], first[0])
        assert torch.equal(other[1], first[1])


@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_autocast(dtype):
    features, labels = problem()
    layer = torch.nn.Linear(29, 29).cuda()
    with torch.autocast("cuda", dtype):
        logits = layer(features.cuda())
        loss = ours(logits, *labels)
        assert swt.softmax(logits).dtype == logits.softmax(-1).dtype
        assert swt.log_softmax(logits).dtype == logits.log_softmax(-1).dtype
        assert swt.logsumexp(logits, -1).dtype == logits.logsumexp(-1).dtype
    assert (logits.dtype, loss.dtype) == (dtype, torch.float32)
    (grad,) = torch.autograd.grad(loss * 1024, logits)
    assert_matches_pytorch((loss, grad), logits.detach().cpu(), labels, weights=torch.tensor(1024))


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_other_operators_match_float64(name, dtype):
    function, reference = OPERATORS[name]
    torch.manual_seed(0)
    x = torch.randn(3, 5, 67).to(dtype)
    weights = torch.randn(reference(x.double()).shape).to(dtype)
    y, grad = with_grad(function, x.cuda(), weights=weights)
    expected_y, expected_grad = with_grad(reference, x.double(), weights=weights)
    assert (y.dtype, grad.dtype) == (dtype, dtype)
    assert_near(y, expected_y, dtype)
    assert_near(grad, expected_grad, dtype)


@pytest.mark.parametrize("labels_on", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_runs_on_the_current_stream_and_never_waits(dtype, labels_on):
    logits, labels = problem(dtype=dtype)
    source, placed = logits.cuda(), [x.to(labels_on) for x in labels]
    x = torch.zeros_like(source)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        x.copy_(source * 0)
        with_grad(ours, x, *placed)  # loading kernels and reserving memory may wait
        stream.synchronize()
        stall()
        stalled = stream.record_event()
        x.copy_(source)  # a kernel on any other stream would run before this
        with no_synchronisation():
            result = with_grad(ours, x, *placed)
        # The debug mode sees only PyTorch's own waits; this sees any.
        assert not stalled.query()
    stream.synchronize()
    assert_matches_pytorch(result, logits, labels)


def test_memory_comes_from_pytorch_and_goes_back():
    logits, labels = problem(400, 8, 32, 100)
    x, placed = logits.cuda(), on_gpu(labels)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = with_grad(ours, x, *placed)
    kept = torch.cuda.memory_allocated()
    assert kept - before >= x.nbytes
    assert torch.cuda.max_memory_allocated() - kept > 4096  # the lattice is scratch
    del result
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_graph_replays_forward_and_backward_on_new_input(dtype):
    logits, labels = problem(dtype=dtype)
    static = on_gpu([logits, *labels])
    scale = torch.tensor(256.0, device="cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        with_grad(ours, *static, weights=scale)
    torch.cuda.current_stream().wait_stream(stream)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = with_grad(ours, *static, weights=scale)
    for seed in (1, 2):
        logits, labels = problem(seed=seed, dtype=dtype)
        for buffer, values in zip(static, [logits, *labels], strict=True):
            buffer.copy_(values)
        graph.replay()
        assert_matches_pytorch(result, logits, labels, weights=scale)


@pytest.mark.parametrize("labels_on", ["cpu", "cuda"])
def test_compile(labels_on):
    def model(x, *labels):
        return swt.ctc_loss(swt.log_softmax(x * 2).transpose(0, 1), *labels)

    logits, labels = problem()
    halved = (logits / 2).transpose(0, 1).contiguous().cuda()
    compiled = torch.compile(model, fullgraph=True)
    loss, grad = with_grad(compiled, halved, *(x.to(labels_on) for x in labels))
    assert_matches_pytorch((loss, grad.transpose(0, 1) / 2), logits, labels)


def test_opcheck():
    logits, labels = problem()
    arguments = (logits.cuda().requires_grad_(), *on_gpu(labels), 0, "mean", False, True)
    outcomes = torch.library.opcheck(torch.ops.sternway.ctc_loss.default, arguments)
    assert set(outcomes.values()) == {"SUCCESS"}


def transducer_problem(dtype, classes):
    """The joiner's two inputs, and (targets, logit lengths, target lengths), on the CPU."""
    torch.manual_seed(0)
    inputs = [torch.randn(3, length, classes).to(dtype) for length in (70, 41)]
    return inputs, (
        torch.randint(1, classes - 3, (3, 40)),
        torch.tensor([70, 9, 55]),
        torch.tensor([40, 13, 0]),
    )


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("classes", [29, 1025])
@pytest.mark.parametrize("is_tdt", [False, True])
def test_transducer_losses_match_float64_on_the_cpu(dtype, classes, is_tdt):
    def loss(x, *labels):
        return swt.tdt_loss(x, None, *labels, 0, [0, 1, 2]) if is_tdt else swt.rnnt_loss(x, *labels, blank=0)

    (encoded, predicted), labels = transducer_problem(dtype, classes)
    logits = encoded[:, :, None] + predicted[:, None]
    x, placed = logits.cuda(), on_gpu(labels)
    with no_synchronisation():
        result = with_grad(loss, x, *placed)
    for actual, expected in zip(result, with_grad(loss, logits.double(), *labels), strict=True):
        assert_near(actual, expected, actual.dtype)


class Joiner(torch.nn.Linear):
    dropout = 0.0

    def forward(self, encoded, predicted):
        return super().forward(F.dropout(torch.tanh(encoded + predicted), self.dropout))


def test_the_joint_loss_matches_float64_on_the_cpu_and_replays_dropout():
    (encoded, predicted), labels = transducer_problem(torch.float64, 29)
    joiner = Joiner(29, 29, dtype=torch.float64)
    expected = with_grad(lambda x: swt.rnnt_loss(joiner(x[:, :, None], predicted[:, None]), *labels), encoded)
    arguments = (predicted.cuda(), joiner.cuda(), *on_gpu(labels))
    for actual, wanted in zip(
        with_grad(swt.joint_rnnt_loss, encoded.cuda(), *arguments), expected, strict=True
    ):
        assert_near(actual, wanted, torch.float64)

    def seeded(x):
        torch.manual_seed(1)
        return swt.joint_rnnt_loss(x, *arguments)

    joiner.dropout = 0.3
    assert torch.autograd.gradcheck(seeded, encoded.cuda().requires_grad_(), fast_mode=True, nondet_tol=1e-12)
