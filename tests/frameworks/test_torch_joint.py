"""`joint_rnnt_loss` gives the loss and the gradients of the whole joiner followed by the plain loss."""

import copy
import dataclasses
import random
import re
from pathlib import Path

import pytest
import torch
import torchaudio
from torch import nn

import sternway as sw
import sternway.torch as swt
from sternway.torch import _joint

WIDTH, CLASSES, DURATIONS = 12, 9, [0, 1, 3]


class Joiner(nn.Module):
    """With projections of its own, so that the two inputs differ in width."""

    def __init__(self, *middle, classes=CLASSES):
        super().__init__()
        self.of_frame, self.of_position = nn.Linear(5, WIDTH), nn.Linear(7, WIDTH)
        self.rest = nn.Sequential(nn.Tanh(), *middle, nn.Linear(WIDTH, classes))

    def forward(self, encoded, predicted):
        return self.rest(self.of_frame(encoded) + self.of_position(predicted))


@dataclasses.dataclass
class Problem:
    joiner: nn.Module
    encoded: torch.Tensor
    predicted: torch.Tensor
    labels: tuple

    @property
    def leaves(self):
        return [x for x in (self.encoded, self.predicted, *self.joiner.parameters()) if x.requires_grad]

    def joint(self, **options):
        return swt.joint_rnnt_loss(self.encoded, self.predicted, self.joiner, *self.labels, **options)

    def logits(self):
        return self.joiner(self.encoded[:, :, None], self.predicted[:, None])

    def plain(self, durations=None, sigma=0.0, blank=-1, reduction="mean", **options):
        if durations is None:
            return swt.rnnt_loss(self.logits(), *self.labels, blank, reduction=reduction, **options)
        reduction = "mean_batch" if reduction == "mean" else reduction
        return swt.tdt_loss(self.logits(), None, *self.labels, blank, durations, sigma, reduction)

    def results(self, loss):
        weights = torch.arange(1, loss.numel() + 1).view(loss.shape)
        return [loss.detach(), *torch.autograd.grad((loss * weights).sum(), self.leaves)]

    def assert_same(self, tolerance=1e-5, **options):
        assert_near(self.results(self.joint(**options)), self.results(self.plain(**options)), tolerance)


def assert_near(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert (got.double() - wanted.double()).norm() <= tolerance * wanted.double().norm()


def problem(
    *middle, frames=(23, 17, 1, 20, 17), labels=(8, 3, 4, 0, 3), dtype=torch.float32, seed=0, **sizes
):
    """Its labels are neither the first class nor the last of `CLASSES`."""
    torch.manual_seed(seed)
    encoded = torch.randn(len(frames), max(frames), 5, dtype=dtype, requires_grad=True)
    predicted = torch.randn(len(frames), max(labels) + 1, 7, dtype=dtype, requires_grad=True)
    targets = torch.randint(1, CLASSES - 1, (len(frames), max(labels)))
    integers = tuple(torch.as_tensor(x).int() for x in (targets, frames, labels))
    return Problem(Joiner(*middle, **sizes).to(dtype), encoded, predicted, integers)


@pytest.fixture(params=[7, 150, 10_000], ids="tiles of {}".format)
def tiles(request, monkeypatch):
    """Parts of a frame, parts of a sequence, and several sequences."""
    monkeypatch.setattr(_joint, "_tile_nodes", lambda *_: request.param)


def count_nodes(joiner):
    """A list that gets (nodes, with a graph) for each call."""
    calls = []
    joiner.register_forward_hook(lambda _, __, y: calls.append((y.shape[:-1].numel(), y.requires_grad)))
    return calls


@pytest.mark.usefixtures("tiles")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"blank": 0, "reduction": "none"},
        {"reduction": "sum", "fastemit_lambda": 0.5, "delay_penalty": 0.1},
        {"durations": DURATIONS, "sigma": 0.05},
        {"durations": DURATIONS, "blank": 0, "reduction": "none"},
    ],
    ids=str,
)
def test_agrees_with_the_plain_loss(options):
    classes = CLASSES + len(options.get("durations", []))
    problem(classes=classes).assert_same(**options)
    problem(classes=classes, dtype=torch.float64).assert_same(1e-11, **options)


def test_agrees_with_torchaudio():
    case = problem()
    theirs = torchaudio.functional.rnnt_loss(case.logits(), *case.labels)
    assert_near(case.results(case.joint()), case.results(theirs), 1e-4)


@pytest.mark.parametrize("sharpness", [1, 10, 100])
def test_skips_padding_and_light_nodes_within_the_bound(sharpness):
    case = problem(frames=(300, 100), labels=(60, 30), seed=sharpness)
    with torch.no_grad():
        case.joiner.rest[-1].weight *= sharpness
    expected = case.results(case.plain())
    calls = count_nodes(case.joiner)
    assert_near(case.results(case.joint()), expected, 1e-5)
    nodes = 300 * 61 + 100 * 31
    assert sum(count for count, with_graph in calls if not with_graph) < 1.01 * nodes
    assert sum(count for count, with_graph in calls if with_graph) < 2 / 3 * nodes


@pytest.mark.usefixtures("tiles")
def test_padding_is_never_read():
    case = problem()
    expected = case.results(case.plain())
    with torch.no_grad():
        for index, (frames, labels) in enumerate(zip(*case.labels[1:], strict=True)):
            case.encoded[index, frames:] = case.predicted[index, labels + 1 :] = torch.nan
            case.labels[0][index, labels:] = -100
    assert_near(case.results(case.joint()), expected, 1e-5)


@pytest.mark.parametrize("mask", [-1e9, -torch.inf])
@pytest.mark.parametrize("masked", [[0], [0, *range(2, CLASSES - 1)]], ids=["one class", "all but the arcs"])
def test_masked_classes(mask, masked):
    case = problem()
    case.labels[0].fill_(1)
    with torch.no_grad():
        case.joiner.rest[-1].bias[masked] = mask
    case.assert_same()


def test_a_batch_with_no_path_has_zero_gradients():
    case = problem(frames=(3, 0), labels=(2, 1))
    with torch.no_grad():
        case.joiner.rest[-1].bias[-1] = -torch.inf
    loss, *grads = case.results(case.joint())
    assert loss == torch.inf
    assert not any(grad.any() for grad in grads)


def test_nan_is_not_hidden():
    case = problem()
    with torch.no_grad():
        case.encoded[1, 4] = torch.nan
    loss, of_encoded, *_, of_bias = case.results(case.joint(reduction="none"))
    assert loss.isnan().tolist() == of_encoded.flatten(1).isnan().any(1).tolist() == [0, 1, 0, 0, 0]
    assert of_bias.isnan().all()


@pytest.mark.usefixtures("tiles")
def test_dropout_has_the_same_masks_in_both_passes():
    case = problem(nn.Dropout(0.4), frames=(6, 4), labels=(3, 2), dtype=torch.float64)

    def loss(*_):
        torch.manual_seed(1)
        return case.joint(reduction="none")

    assert torch.autograd.gradcheck(loss, case.leaves, fast_mode=True)
    assert not case.joint().equal(case.joint())


def test_backward_replays_the_forward_mode_and_draws_no_random_numbers():
    case = problem(nn.Dropout(0.4))
    expected = case.results((torch.manual_seed(1), case.joint())[1])
    loss = (torch.manual_seed(1), case.joint())[1]
    case.joiner.eval()
    state = torch.get_rng_state()
    assert_near(case.results(loss), expected, 0)
    assert torch.get_rng_state().equal(state)
    assert not any(part.training for part in case.joiner.modules())


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
def test_autocast_with_a_loss_scale(dtype, tolerance):
    """The tolerance is four roundings. Without the scale, gradients of 1e-7 would underflow in float16."""
    case = problem()
    expected = case.results(case.plain() * 1e-7)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
    with torch.autocast("cpu", dtype):
        loss = case.joint() * 1e-7
    scaler.scale(loss).backward()
    scaler.unscale_(torch.optim.SGD(case.leaves))
    assert_near([loss.detach(), *(x.grad for x in case.leaves)], expected, tolerance)


def test_the_scaler_sees_an_overflow():
    case = problem()
    with torch.autocast("cpu", torch.float16):
        loss = case.joint()
    assert not case.results(loss * 1e9)[-1].isfinite().all()


@pytest.mark.parametrize("frozen", ["joiner", "encoded", "predicted", "inputs"])
def test_frozen_parts_get_no_gradient(frozen):
    case = problem()
    for name in ["encoded", "predicted"] if frozen == "inputs" else [frozen]:
        getattr(case, name).requires_grad_(False)
    case.assert_same()


def test_without_gradients_the_joiner_runs_once():
    case = problem()
    with torch.inference_mode():
        assert_near([case.joint()], [case.plain()], 1e-6)


def test_tied_weights_get_one_whole_gradient():
    shared, twin = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    twin.weight = shared.weight
    case, seen = problem(shared, nn.ReLU(inplace=True), shared, nn.LayerNorm(WIDTH), twin), []
    case.assert_same()
    assert shared.weight is twin.weight
    shared.weight.register_hook(seen.append)
    case.joint().backward()
    assert len(seen) == 1


def test_changing_a_parameter_before_backward_is_an_error():
    case = problem()
    loss = case.joint()
    with torch.no_grad():
        case.joiner.of_frame.weight += 1
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_inside_a_compiled_function_and_a_checkpoint():
    case = problem()
    expected = case.results(case.plain())
    assert_near(case.results(torch.compile(lambda: 1 * case.joint(), backend="aot_eager")()), expected, 1e-5)
    assert_near(
        case.results(torch.utils.checkpoint.checkpoint(case.joint, use_reentrant=False)), expected, 1e-5
    )


class OverNodes(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.flatten(0, -2)).view_as(x)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


MIXERS = {
    "batch norm": OverNodes(WIDTH),
    **{f"softmax over {axis}": nn.Softmax(axis) for axis in range(3)},
    **{f"looks back on {axis}": Apply(lambda x, axis=axis: x.cumsum(axis)) for axis in range(3)},
}


@pytest.mark.parametrize("disguise", ["none", "a mask", "zero weights"])
@pytest.mark.parametrize("mixer", MIXERS)
def test_a_joiner_that_mixes_nodes_is_refused_and_left_as_it_was(mixer, disguise):
    case = problem(MIXERS[mixer])
    with torch.no_grad():
        case.joiner.rest[-1].bias[0] = -1e9 * (disguise == "a mask")
        case.joiner.rest[-1].weight *= disguise != "zero weights"
    state = copy.deepcopy(case.joiner.state_dict())
    with pytest.raises(sw.ValueError, match="mixes nodes"):
        case.joint()
    torch.testing.assert_close(case.joiner.state_dict(), state, rtol=0, atol=0)


def test_a_joiner_that_changes_a_buffer_is_refused():
    with pytest.raises(sw.ValueError, match=r"changes its buffer rest\.1\.weight_u"):
        problem(nn.utils.spectral_norm(nn.Linear(WIDTH, WIDTH))).joint()


def test_backward_uses_the_buffers_of_the_forward_pass():
    case = problem(OverNodes(WIDTH).eval())
    expected, loss = case.results(case.plain()), case.joint()
    case.joiner.rest[1].running_var *= 4
    assert_near(case.results(loss), expected, 1e-5)


def test_a_joiner_that_answers_differently_in_backward_is_an_error():
    rng = random.Random(0)
    layer = Apply(lambda x: x)
    loss = problem(layer).joint()
    layer.function = lambda x: x * rng.uniform(1.2, 2)
    with pytest.raises(sw.ValueError, match="other logits in backward"):
        loss.backward()


def test_a_compiled_joiner_with_dropout_runs_uncompiled():
    """Compiled code draws other masks, and the compiler gives up after a few shapes, in one pass perhaps."""
    case, graphs = problem(nn.Dropout(0.4)), []
    expected = case.results((torch.manual_seed(1), case.joint())[1])
    case.joiner = torch.compile(case.joiner, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_near(case.results((torch.manual_seed(1), case.joint())[1]), expected, 0)
    assert not graphs


def test_cached_parametrizations_get_their_gradients():
    case = problem(nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)))
    with nn.utils.parametrize.cached():
        case.assert_same()


def test_a_second_derivative_is_an_error():
    case = problem()
    loss = case.joint()
    (grad,) = torch.autograd.grad(loss, case.encoded, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(loss + grad.square().sum(), case.encoded)


def test_a_lazy_joiner_is_refused():
    with pytest.raises(sw.ValueError, match="call it once"):
        problem(nn.LazyLinear(WIDTH)).joint()


def test_batch_norm_is_fine_in_eval_mode():
    case = problem(OverNodes(WIDTH))
    case.joiner.eval()
    case.assert_same()


def test_a_weight_outside_the_joiner_is_refused():
    case, outside = problem(), torch.ones(CLASSES, requires_grad=True)
    case.joiner.register_forward_hook(lambda _, __, logits: logits * outside)
    with pytest.raises(sw.ValueError, match="not among its parameters"):
        case.joint()
    with torch.no_grad():
        assert_near([case.joint()], [case.plain()], 1e-6)


@pytest.mark.parametrize(
    ("index", "value", "words"),
    [(0, 9, r"targets\[0\]\[0\] is 9"), (0, 8, "blank"), (1, 24, "lengths"), (2, 9, "lengths")],
)
def test_a_bad_label_or_length_is_a_runtime_error(index, value, words):
    case = problem()
    case.labels[index].view(-1)[0] = value
    with pytest.raises(RuntimeError, match=f"joint_rnnt_loss: .*{words}"):
        case.joint()


def test_two_processes_give_the_gradient_of_the_joined_batch(run_python, tmp_path):
    output = run_python("torch_joint_ddp.py", tmp_path / "store")
    assert sorted(output.splitlines()) == ["rank 0 agrees", "rank 1 agrees"]


def test_the_example_learns_and_its_two_losses_agree(run_python):
    program = Path(__file__).parents[2] / "examples" / "transducer" / "train.py"
    output = run_python(program, "--steps=30", "--timed-steps=1")
    theirs, ours, their_later, our_later = map(float, re.findall(r"([\d.]+) +\d+ ms", output))
    assert (ours, our_later) == pytest.approx((theirs, their_later), rel=1e-4)
    assert our_later < ours / 2
    assert "word error rate" in output
