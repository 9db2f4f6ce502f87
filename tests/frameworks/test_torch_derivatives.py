"""Second derivatives and `torch.func` transforms, against the same functions in plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

import sternway as sw
import sternway.torch as swt

TARGETS, FRAMES, COUNTS = torch.tensor([[1, 1], [2, 0]]), torch.tensor([4, 3]), torch.tensor([2, 1])
LABELS = (TARGETS, FRAMES, COUNTS)

pytestmark = pytest.mark.filterwarnings("error:.*batching rule")


def ctc_by_paths(log_probs):
    """Each path of the two targets, written out. PyTorch's own loss has no second derivative."""
    paths = [["1010", "1011", "1001", "1101", "0101"], ["200", "220", "222", "020", "022", "002"]]
    weights = [
        torch.stack([sum(log_probs[t, b, int(c)] for t, c in enumerate(path)) for path in paths[b]])
        for b in range(2)
    ]
    return -torch.stack([each.logsumexp(0) for each in weights])


FUNCTIONS = {
    "softmax": (lambda x: swt.softmax(x, 0), lambda x: x.softmax(0)),
    "log_softmax": (swt.log_softmax, lambda x: x.log_softmax(-1)),
    "logsumexp": (lambda x: swt.logsumexp(x, (0, -1)), lambda x: x.logsumexp((0, 2))),
    "logsumexp all": (lambda x: swt.logsumexp(x, keepdim=True), lambda x: x.logsumexp((0, 1, 2), True)),
    "frame": (lambda x: swt.frame(x, 2, 1), lambda x: torch.stack([x[..., :2], x[..., 1:]], -1)),
    "frame axis 1": (
        lambda x: swt.frame(x, 2, 1, 1, pad=(1, 0)),
        lambda x: torch.stack([F.pad(x[:, :1], (0, 0, 1, 0)), x], 1),
    ),
    "overlap_add": (
        lambda x: swt.overlap_add(x, 1, 1),
        lambda x: F.pad(x[:, 0], (0, 1)) + F.pad(x[:, 1], (1, 0)),
    ),
    "ctc_loss": (lambda x: swt.ctc_loss(x, *LABELS, reduction="none"), ctc_by_paths),
    "ctc_loss from logits": (
        lambda x: swt.ctc_loss(x, *LABELS, from_logits=True),
        lambda x: (ctc_by_paths(x.log_softmax(-1)) / COUNTS).mean(),
    ),
    "direct": (lambda x: torch.ops.sternway.softmax(x, -1, False), lambda x: x.softmax(-1)),
}


def sample():
    torch.manual_seed(0)
    return torch.randn(4, 2, 3, dtype=torch.float64)


def scalar(function):
    """Not linear in the result, so that its gradient depends on the input too."""
    return lambda x: function(x).sin().sum()


def through_dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def gradient_penalty(function, x):
    x = x.clone().requires_grad_()
    (first,) = torch.autograd.grad(scalar(function)(x), x, create_graph=True)
    first.square().sum().backward()
    return x.grad


TRANSFORMS = {
    "grad": lambda f, x: grad(scalar(f))(x),
    "jvp": lambda f, x: jvp(f, (x,), (x.cos(),))[1],
    "vmap": lambda f, x: vmap(f, in_dims=2)(torch.stack([x, -x, x * x], 2)),
    "vmap of grad": lambda f, x: vmap(grad(scalar(f)))(torch.stack([x, -x])),
    "jvp of grad": lambda f, x: jvp(grad(scalar(f)), (x,), (x.cos(),))[1],
    "grad of vmap": lambda f, x: grad(scalar(vmap(f)))(torch.stack([x, -x])),
    "hessian": lambda f, x: hessian(scalar(f))(x),
    "reverse twice": lambda f, x: jacrev(jacrev(scalar(f)))(x),
    "forward twice": lambda f, x: jacfwd(jacfwd(scalar(f)))(x),
    "reverse of forward": lambda f, x: jacrev(jacfwd(scalar(f)))(x),
    "linearize": lambda f, x: torch.func.linearize(f, x)[1](x.cos()),
    "dual": through_dual,
    "penalty": gradient_penalty,
    "functional hvp": lambda f, x: torch.autograd.functional.hvp(scalar(f), x, x.cos())[1],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_transforms_equal_pytorchs(name, transform):
    torch.testing.assert_close(*(TRANSFORMS[transform](function, sample()) for function in FUNCTIONS[name]))


def all_together(which):
    functions = [pair[which] for pair in FUNCTIONS.values()]
    return lambda x: torch.cat([function(x).flatten() for function in functions])


@pytest.mark.parametrize("transform", ["grad", "jvp", "vmap of grad", "jvp of grad"])
def test_compiled_transforms(transform):
    torch.compiler.reset()
    ours, apply = all_together(0), TRANSFORMS[transform]
    compiled = torch.compile(lambda x: apply(ours, x), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(sample()), apply(all_together(1), sample()))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradgradcheck(name):
    function, x = FUNCTIONS[name][0], sample().requires_grad_()
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(
        function, x, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True
    )


@pytest.mark.parametrize(
    "name", [name for name in FUNCTIONS if name.startswith(("logsumexp", "frame", "overlap"))]
)
def test_complex_derivatives(name):
    ours, theirs = FUNCTIONS[name]
    x = torch.complex(sample(), sample().flip(0)).requires_grad_()
    torch.testing.assert_close(ours(x.conj()), theirs(x.conj()))
    assert torch.autograd.gradcheck(ours, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, x, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_ctc_penalty_on_transposed_scores_with_refilled_labels(dtype):
    x = sample().transpose(0, 1).contiguous().to(dtype).requires_grad_()
    labels = [each.clone() for each in LABELS]
    loss = swt.ctc_loss(x.transpose(0, 1), *labels, from_logits=True)
    for each in labels:
        each.numpy().fill(1)
    (first,) = torch.autograd.grad(loss.sin(), x, create_graph=True)
    first.square().sum().backward()
    expected = gradient_penalty(FUNCTIONS["ctc_loss from logits"][1], x.detach().double().transpose(0, 1))
    tolerance = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(x.grad.double().transpose(0, 1), expected, atol=tolerance, rtol=0)


def test_a_third_derivative_of_ctc_is_an_error():
    function = scalar(FUNCTIONS["ctc_loss"][0])
    for outer in (jacrev, jacfwd):
        with pytest.raises(NotImplementedError, match="no third of CTC"):
            outer(hessian(function))(sample())
    x = y = sample().requires_grad_()
    y = function(x)
    for _ in range(2):
        y = torch.autograd.grad(y, x, create_graph=True)[0].square().sum()
    with pytest.raises(NotImplementedError, match="no third of CTC"):
        y.backward()


def test_vmap_maps_labels_too_and_checks_axes():
    targets = torch.stack([TARGETS, TARGETS.flip(0).clamp(min=1)])

    def loss(x, labels):
        return swt.ctc_loss(x, labels, FRAMES, COUNTS, from_logits=True)

    expected = torch.stack([grad(loss)(sample(), labels) for labels in targets])
    torch.testing.assert_close(vmap(grad(loss), in_dims=(None, 0))(sample(), targets), expected)
    assert vmap(swt.softmax)(torch.arange(3.0)).tolist() == [1, 1, 1]
    with pytest.raises(sw.ValueError, match="axis is -3"):
        vmap(lambda x: swt.softmax(x, -3))(sample())


class Joiner(torch.nn.Module):
    def forward(self, encoded, predicted):
        return encoded * predicted


TRANSDUCERS = {
    "rnnt": lambda x: swt.rnnt_loss(x, *LABELS, blank=0),
    "tdt": lambda x: swt.tdt_loss(x[..., :3], x[..., 3:], *LABELS, 0, [0, 1]),
    "joint": lambda x: swt.joint_rnnt_loss(x[:, :, 0], x[:, 0], Joiner(), *LABELS, blank=0),
}


@pytest.mark.parametrize("name", TRANSDUCERS)
def test_transducers_under_grad_and_vmap(name):
    function = TRANSDUCERS[name]
    torch.manual_seed(0)
    x = torch.randn(3, 2, 4, 3, 5, dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(sum(map(function, x)), x)
    per_sample = vmap(grad(function))
    torch.testing.assert_close(per_sample(x.detach()), expected)
    torch.testing.assert_close(jvp(function, (x[0],), (x[1],))[1], (expected[0] * x[1]).sum())
    if name != "joint":
        compiled = torch.compile(per_sample, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(x.detach()), expected)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        hessian(function)(x[0])


def test_the_patched_loss_has_a_hessian():
    def loss(x):
        return F.ctc_loss(x.log_softmax(-1), *LABELS)

    with swt.patch():
        actual = hessian(loss)(sample())
    torch.testing.assert_close(actual, hessian(FUNCTIONS["ctc_loss from logits"][1])(sample()))
