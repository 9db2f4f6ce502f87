"""`sternway.torch.forced_align` against torchaudio's."""

import inspect

import pytest

import sternway as sw

torch = pytest.importorskip("torch")
from sternway.torch import forced_align  # noqa: E402


@pytest.fixture
def theirs():
    return pytest.importorskip("torchaudio").functional.forced_align


def random_batch(batch, frames, labels, classes, dtype=torch.float32):
    torch.manual_seed(frames)
    log_probs = (3 * torch.randn(batch, frames, classes)).log_softmax(-1)
    return log_probs.to(dtype), torch.randint(1, classes - 1, (batch, labels))


def test_the_signature(theirs):
    def outline(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert outline(forced_align) == outline(theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("label_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("size", [(1, 1, 3), (9, 4, 4), (200, 70, 29), (333, 40, 500)])
def test_the_same_results(theirs, size, dtype, label_dtype):
    log_probs, targets = random_batch(1, *size, dtype)
    for blank in (0, size[2] - 1):
        ours, expected = (f(log_probs, targets.to(label_dtype), blank=blank) for f in (forced_align, theirs))
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)


def test_a_batch_is_its_sequences_one_by_one(theirs):
    log_probs, targets = random_batch(3, 90, 30, 12)
    frames, labels = torch.tensor([90, 41, 77]), torch.tensor([30, 2, 19])
    log_probs[1, 41:] = torch.nan
    paths, scores = forced_align(log_probs, targets, frames, labels)
    for b, (t, n) in enumerate(zip(frames, labels, strict=True)):
        expected = theirs(log_probs[b : b + 1, :t], targets[b : b + 1, :n])
        torch.testing.assert_close((paths[b : b + 1, :t], scores[b : b + 1, :t]), expected, rtol=0, atol=0)
        assert (paths[b, t:] == -1).all()
        assert (scores[b, t:] == 0).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_searched_in_float64(dtype):
    log_probs, targets = random_batch(2, 300, 50, 9, dtype)
    paths, scores = forced_align(log_probs, targets)
    wide_paths, wide_scores = forced_align(log_probs.double(), targets)
    torch.testing.assert_close((paths, scores), (wide_paths, wide_scores.to(dtype)), rtol=0, atol=0)


def test_a_tie_gives_a_best_path():
    log_probs = torch.tensor([[[-4.0, -0.5, -4.0], [-1.0, -1.0, -6.0], [-5.0, -5.0, -0.25]]])
    assert forced_align(log_probs, torch.tensor([[1, 2]]))[1].tolist() == [[-0.5, -1, -0.25]]


def test_an_empty_target_is_all_blank():
    log_probs, targets = random_batch(1, 5, 0, 4)
    paths, scores = forced_align(log_probs, targets)
    assert paths.tolist() == [[0] * 5]
    assert torch.equal(scores, log_probs[:, :, 0])


def test_scores_carry_the_gradient():
    log_probs, targets = random_batch(1, 20, 6, 5)
    paths, scores = forced_align(log_probs.requires_grad_(), targets)
    scores.sum().backward()
    assert torch.equal(log_probs.grad, torch.nn.functional.one_hot(paths, 5).float())


@pytest.mark.parametrize(
    ("target", "kind", "message"),
    [
        ([1, 1, 2], RuntimeError, "targets length is too long for CTC"),
        ([1, 0], ValueError, "blank"),
        ([1, 4], ValueError, "targets"),
    ],
)
def test_errors_are_of_the_same_kinds(theirs, target, kind, message):
    for function in (theirs, forced_align):
        with pytest.raises(kind, match=message):
            function(torch.zeros(1, 3, 4), torch.tensor([target]))


def test_other_errors():
    log_probs, targets = random_batch(2, 5, 2, 4)
    with pytest.raises(sw.TypeError, match="forced_align: targets is a list"):
        forced_align(log_probs, targets.tolist())
    with pytest.raises(RuntimeError, match="targets has dtype float32"):
        forced_align(log_probs, targets.float())
    with pytest.raises(RuntimeError, match=r"input_lengths\[0\] is 6"):
        forced_align(log_probs, targets, torch.tensor([6, 5]))
    log_probs[1, 3, 3] = torch.nan
    with pytest.raises(sw.ValueError, match=r"forced_align: log_probs\[1\] holds NaN"):
        forced_align(log_probs, targets)
