"""A transducer's joiner and loss together, without ever holding all the logits.

1. The joiner runs tile by tile, without a graph. Each row of logits is condensed to three: the blank's, the
   next label's, and the logsumexp of the rest. TDT's duration logits follow as they are. A softmax of the
   condensed row gives the arcs the same probabilities as one of the whole row.
2. The ordinary loss runs on the condensed rows. Its gradient says exactly how much each node matters.
3. In `backward` the joiner runs again, with a graph, on only the nodes that do.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.nn.parallel import DistributedDataParallel

import sternway as sw
from sternway.torch import _private
from sternway.torch._bridge import BadTypeError, BadValueError, as_runtime_error, check_input
from sternway.torch._joiner import Joiner
from sternway.torch._labels import Lengths, as_lengths, as_targets
from sternway.torch._softmax import logsumexp, softmax
from sternway.torch._tiles import Tile, Tiling
from sternway.torch._transducer import transducer_loss

_OP = "joint_rnnt_loss"

# The columns of a condensed row, before the durations.
_BLANK, _LABEL, _REST = range(3)
_DURATIONS = 3

# Elements in the widest tensor of a tile: few enough for a CPU's cache, and enough to keep a GPU busy.
_TILE_ELEMENTS = {"cpu": 2**20, "cuda": 2**26}
# With fewer nodes a matrix product waits for its weights.
_LEAST_TILE_NODES = 256


class _Plan(NamedTuple):
    """All that the two passes share, besides the tensors that have gradients."""

    joiner: Joiner
    tiling: Tiling
    classes: int
    # [B * (U+1), 2]: the blank, and each position's next label or, where there is none, the blank again.
    arc_tokens: Tensor

    @property
    def compute_dtype(self) -> torch.dtype:
        return torch.promote_types(self.joiner.dtype, torch.float32)

    def tokens_of(self, tile: Tile) -> Tensor:
        return self.arc_tokens[tile.positions].expand(*tile.nodes.shape, 2)


def _rows(values: Tensor, indices: Tensor) -> Tensor:
    return torch.nn.functional.embedding(indices, values)


def _condense(plan: _Plan, tile: Tile, logits: Tensor) -> Tensor:
    """The condensed rows, in float64 so that they add no rounding to the logits' own."""
    tokens, scores = plan.tokens_of(tile), logits[..., : plan.classes]
    arcs = scores.gather(-1, tokens).double()
    arcs[..., _LABEL].masked_fill_(tokens[..., _LABEL] == tokens[..., _BLANK], -math.inf)
    peak = scores.amax(-1, keepdim=True).to(plan.compute_dtype)
    rest = logsumexp((scores - peak).scatter_(-1, tokens, -math.inf), -1, keepdim=True)
    return torch.cat([arcs, peak.double() + rest, logits[..., plan.classes :].double()], -1)


def _expand_gradient(plan: _Plan, tile: Tile, logits: Tensor, grad: Tensor) -> Tensor:
    """The gradient by the logits, from that by their condensed rows."""
    tokens, grad = plan.tokens_of(tile), grad.to(plan.compute_dtype)
    rest = logits[..., : plan.classes].to(plan.compute_dtype).scatter(-1, tokens, -math.inf)
    result = softmax(rest, safe=True).mul_(grad[..., _REST, None]).scatter_add_(-1, tokens, grad[..., :_REST])
    if plan.classes < logits.shape[-1]:
        result = torch.cat([result, grad[..., _DURATIONS:]], -1)
    return result.to(logits.dtype)


def _nodes_that_matter(grad: Tensor, tolerance: float) -> Tensor:
    """A flat mask of the nodes that `backward` must visit, from the gradient by the condensed rows.

    A node's mass is the 1-norm of its gradient, which condensing keeps. In each sequence the lightest nodes
    are left out while their masses add up to less than `tolerance` times the 2-norm of all masses. That
    bounds the error even if all that is left out points one way, while what is kept cancels at random.
    """
    masses = torch.linalg.vector_norm(grad, 1, -1).flatten(1)
    allowance = tolerance * torch.linalg.vector_norm(masses, 2, -1, keepdim=True)
    ascending, order = masses.sort()
    # NaN and infinity fail the comparison and stay, so that a loss scaler sees them.
    is_kept = ~(ascending.cumsum_(1) < allowance)
    return torch.empty_like(is_kept).scatter_(1, order, is_kept).logical_and_(masses != 0).flatten()


def _tiles_to_visit(plan: _Plan, grad: Tensor) -> Iterator[tuple[int, Tile]]:
    matters = _nodes_that_matter(grad, 1e-12 if plan.joiner.dtype == torch.float64 else 1e-6)
    if not plan.joiner.is_random:
        return enumerate(plan.tiling.covering(matters.nonzero()[:, 0]))
    # Dropout's masks come again only with the very calls of the forward pass, so whole tiles are left out.
    wanted = [matters[tile.nodes].any() for tile in plan.tiling.covering_all()]
    flags = torch.stack(wanted).tolist() if wanted else []
    return ((number, tile) for number, tile in enumerate(plan.tiling.covering_all()) if flags[number])


class _CondensedLogits(torch.autograd.Function):
    """[B, T, U+1, 3 + durations] from the joiner's flattened inputs and its parameters.

    Each parameter gets its whole gradient once, as DistributedDataParallel and hooks expect. `anchor` only
    joins the graph, and gets none.
    """

    @staticmethod
    def forward(ctx: Any, plan: _Plan, anchor: Tensor | None, *inputs: Tensor) -> Tensor:
        ctx.plan = plan
        encoded, predicted, *parameters = (x.detach() for x in inputs)
        width = _DURATIONS + plan.joiner.width - plan.classes
        condensed = encoded.new_empty((*plan.tiling.shape, width), dtype=torch.float64)
        for number, tile in enumerate(plan.tiling.covering_all()):
            logits = plan.joiner(
                parameters, _rows(encoded, tile.frames), _rows(predicted, tile.positions), number
            )
            condensed.view(-1, width).index_copy_(
                0, tile.nodes.flatten(), _condense(plan, tile, logits).view(-1, width)
            )
        ctx.save_for_backward(condensed[..., _BLANK].to(plan.joiner.dtype, copy=True), *inputs)
        return condensed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        blanks, *inputs = ctx.saved_tensors
        return None, None, *_InputGradients.apply(ctx.plan, ctx.needs_input_grad[2:], grad, blanks, *inputs)


class _InputGradients(torch.autograd.Function):
    """The backward pass of `_CondensedLogits`. As a node of its own it makes a second derivative an error."""

    @staticmethod
    def forward(
        ctx: Any, plan: _Plan, needed: Sequence[bool], grad: Tensor, blanks: Tensor, *saved: Tensor
    ) -> tuple[Tensor | None, ...]:
        inputs = [x.detach().requires_grad_(each) for x, each in zip(saved, needed, strict=True)]
        wanted = [index for index, is_needed in enumerate(needed) if is_needed]
        # Sums over tiles are in float32 or wider. An input that the joiner never uses keeps None.
        totals: list[Tensor | None] = [None] * len(inputs)
        replay = _ReplayCheck(blanks)

        def total_of(index: int) -> Tensor:
            if (total := totals[index]) is None:
                dtype = torch.promote_types(inputs[index].dtype, torch.float32)
                total = totals[index] = torch.zeros_like(inputs[index], dtype=dtype)
            return total

        with plan.joiner.in_its_modes():
            for number, tile in _tiles_to_visit(plan, grad):
                indices = (tile.frames, tile.positions)
                with torch.enable_grad():
                    pieces = [*map(_rows, inputs, indices), *inputs[2:]]
                    # Edges stand for the values as they are now, even if the joiner then works in place.
                    sources = [get_gradient_edge(pieces[index]) for index in wanted]
                    logits = plan.joiner(pieces[2:], pieces[0], pieces[1], number)
                if not logits.requires_grad:
                    continue
                replay.add(tile, logits.gather(-1, plan.tokens_of(tile))[..., _BLANK])
                upstream = _expand_gradient(plan, tile, logits, _rows(grad.flatten(0, 2), tile.nodes))
                parts = torch.autograd.grad(logits, sources, upstream, allow_unused=True)
                for index, part in zip(wanted, parts, strict=True):
                    if part is None:
                        continue
                    total = total_of(index)
                    if index < 2:
                        total.index_add_(0, indices[index].flatten(), part.flatten(0, 2).to(total.dtype))
                    else:
                        total += part
        replay.require_same()
        if all(total is None for total in totals):  # no node had any mass
            for index in wanted:
                total_of(index)
        return tuple(totals)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise NotImplementedError(f"{_OP}: sternway has no second derivatives")


class _ReplayCheck:
    """Compares the blank's logits in `backward` with those of the forward pass.

    A joiner can depend on things that cannot be put back, such as Python's random numbers or an attribute.
    """

    def __init__(self, blanks: Tensor) -> None:
        self._blanks = blanks.flatten()
        self._change, self._count = blanks.new_zeros((), dtype=torch.float32), 0

    def add(self, tile: Tile, blanks: Tensor) -> None:
        before = self._blanks[tile.nodes].float()
        self._change += ((blanks.float() - before).abs() / (1 + before.abs())).nan_to_num(0, 0, 0).sum()
        self._count += before.numel()

    def require_same(self) -> None:
        """Tiles of other shapes round differently, most of all in half types and TF32."""
        if self._change > max(4 * torch.finfo(self._blanks.dtype).eps, 5e-3) * self._count:
            raise BadValueError(
                f"{_OP}: the joiner gave other logits in backward than in the forward pass; it must not "
                "change in between, and must take any random numbers from PyTorch's default generator"
            )


def _check_inputs(encoded: Tensor, predicted: Tensor, joiner: torch.nn.Module) -> None:
    for name, value in (("encoded", encoded), ("predicted", predicted)):
        check_input(_OP, name, value)
        if not value.is_floating_point():
            raise BadTypeError(f"{_OP}: {name} has dtype {value.dtype}, but must be floating")
    if encoded.dim() != 3 or predicted.dim() != 3 or len(encoded) != len(predicted):
        raise BadValueError(
            f"{_OP}: encoded has shape {list(encoded.shape)} and predicted {list(predicted.shape)}, but they "
            "must be [B, T, H1] and [B, U+1, H2]"
        )
    if not isinstance(joiner, torch.nn.Module):
        raise BadTypeError(f"{_OP}: joiner is a {type(joiner).__name__}, but must be a torch.nn.Module")


def _check_as_plain_loss(shape: Sequence[int], labels: Sequence[Tensor], options: dict[str, Any]) -> None:
    """Has the loss check the labels and options against logits of this shape, before any is computed."""
    options = dict(options)
    if options["durations"] is None and options["sigma"] == 0:
        del options["durations"], options["sigma"]
    elif options["durations"] is None:
        raise BadValueError(f"{_OP}: sigma is {options['sigma']}, but only TDT has it; give durations too")
    try:
        (sw.tdt_loss if "durations" in options else sw.rnnt_loss)(
            sw.empty(shape, "float32", "meta"), *labels, **options
        )
    except sw.Error as error:
        error.args = (f"{_OP}:{str(error).partition(':')[2]}",)
        raise as_runtime_error(error) from None


def _arc_tokens(targets: Tensor, lengths: Tensor, positions: int, blank: int) -> Tensor:
    """`_Plan.arc_tokens`, from padded or concatenated targets on the host."""
    tokens = torch.full((len(lengths), positions, 2), blank, device="cpu")
    if targets.dim() == 2:
        targets = targets[torch.arange(targets.shape[1], device="cpu") < lengths[:, None]]
    tokens[..., _LABEL][torch.arange(positions, device="cpu") < lengths[:, None]] = targets.long()
    return tokens.flatten(0, 1)


def _tile_nodes(joiner: Joiner, encoded: Tensor, predicted: Tensor) -> int:
    nodes = _TILE_ELEMENTS[encoded.device.type] // max(joiner.width, encoded.shape[-1], predicted.shape[-1])
    # Smaller tiles leave more out, where only whole ones can be.
    return max(nodes // 4 if joiner.is_random and encoded.is_cpu else nodes, _LEAST_TILE_NODES)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def joint_rnnt_loss(
    encoded: Tensor,
    predicted: Tensor,
    joiner: torch.nn.Module,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    *,
    blank: int = -1,
    reduction: str = "mean",
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
) -> Tensor:
    """`rnnt_loss(joiner(encoded[:, :, None], predicted[:, None]), ...)` in less time and far less memory.

    `encoded` is [B, T, H1] and `predicted` is [B, U+1, H2]. `joiner(e, p)` gets tensors whose leading axes
    broadcast, must treat each node on its own, and gives [..., V]. With `durations` the loss is TDT's, and
    a row ends with one logit for each. `mean` divides the sum by B. The loss is exact, and the gradients are
    within 1e-5 in norm.
    """
    _check_inputs(encoded, predicted, joiner)
    options: dict[str, Any] = {
        "reduction": reduction,
        "durations": durations,
        "sigma": sigma,
        "fastemit_lambda": fastemit_lambda,
        "delay_penalty": delay_penalty,
    }
    if _private.in_function_transform():  # which cannot follow a choice of nodes by their values
        logits = joiner(encoded[:, :, None], predicted[:, None])
        return transducer_loss(_OP, logits, targets, logit_lengths, target_lengths, blank=blank, **options)
    anchor = None
    if isinstance(joiner, DistributedDataParallel):
        # The wrapper averages gradients only after a call of its own.
        anchor = joiner(*(x.new_ones((2, 1, 1, x.shape[-1])) for x in (encoded, predicted)))
        joiner = joiner.module
    replayable = Joiner(joiner, encoded, predicted)
    targets = as_targets(targets, encoded).cpu()
    frames = as_lengths(_OP, "logit_lengths", logit_lengths, encoded).cpu()
    labels = as_lengths(_OP, "target_lengths", target_lengths, encoded).cpu()
    shape = (len(encoded), encoded.shape[1], predicted.shape[1])
    _check_as_plain_loss((*shape, replayable.width), (targets, frames, labels), options | {"blank": blank})

    classes = replayable.width - (0 if durations is None else len(durations))
    tiling = Tiling(
        shape,
        frames.tolist(),
        (labels + 1).tolist(),
        _tile_nodes(replayable, encoded, predicted),
        encoded.device,
    )
    tokens = _arc_tokens(targets, labels, shape[2], blank % classes).to(encoded.device, non_blocking=True)
    plan = _Plan(replayable, tiling, classes, tokens)
    condensed = _CondensedLogits.apply(
        plan, anchor, encoded.flatten(0, 1), predicted.flatten(0, 1), *replayable.parameters
    )
    condensed_targets = torch.full((shape[0], shape[2] - 1), _LABEL, device=encoded.device)
    return transducer_loss(_OP, condensed, condensed_targets, frames, labels, blank=_BLANK, **options).to(
        plan.compute_dtype
    )
