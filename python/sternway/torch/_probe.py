"""Tries a joiner on made-up nodes, to refuse one that cannot be run in pieces."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from sternway.torch._bridge import BadTypeError, BadValueError

# Calls the joiner with stand-ins for its parameters and buffers, by name, and always the same random numbers.
Call = Callable[[dict[str, Tensor], Tensor, Tensor], Tensor]


def probe(
    call: Call, parameters: Mapping[str, Tensor], buffers: Mapping[str, Tensor], *inputs: Tensor
) -> Tensor:
    """Checks that a node's logits depend on its own inputs and the parameters alone, and returns some.

    It calls the joiner twice on 3 x 3 x 3 nodes, of which only the middle one keeps its inputs. That node has
    neighbours on both sides of each axis, so a joiner that only looks back is found too.
    """
    weights = {name: _without_zeros(parameter.detach()) for name, parameter in parameters.items()}
    middles = []
    for others in (1.0, -3.0):
        state = weights | {name: buffer.clone() for name, buffer in buffers.items()}
        encoded, predicted = (_made_up(x, others) for x in inputs)
        logits = call(state, encoded[:, :, None], predicted[:, None])
        _check_result(logits)
        middles.append(logits[1, 1, 1].float().nan_to_num(0, 0, 0))
    one, other = middles
    # A joiner that routes nodes between experts may round differently. The cap keeps masks out of the scale.
    rounding = max(4 * torch.finfo(logits.dtype).eps, 1e-3) * (one.abs() + one.abs().median().clamp(max=1))
    if ((one - other).abs() > rounding).any():
        raise _not_in_pieces(
            "mixes nodes, as batch norm does in training, or has a random generator of its own"
        )
    for name, buffer in buffers.items():
        if not state[name].nan_to_num().equal(buffer.nan_to_num()):
            raise _not_in_pieces(f"changes its buffer {name} in each call")
    return logits


def _not_in_pieces(reason: str) -> BadValueError:
    return BadValueError(
        f"joint_rnnt_loss: the joiner {reason}, so it cannot be run in pieces; call rnnt_loss on its "
        "whole output"
    )


def _varied(model: Tensor, count: int) -> Tensor:
    return torch.arange(1, count + 1, device=model.device).sin().to(model.dtype)


def _without_zeros(parameter: Tensor) -> Tensor:
    """A layer that starts as zeros would hide what the layers before it do."""
    if parameter.dim() == 0 or not parameter.is_floating_point():
        return parameter
    return parameter + 0.1 * _varied(parameter, parameter.shape[-1]) * ~parameter.any()


def _made_up(model: Tensor, others: float) -> Tensor:
    """[3, 3, H] like `model`, with all but the middle row multiplied by `others`."""
    rows = _varied(model, 9 * model.shape[-1]).view(3, 3, -1)
    result = rows * others
    result[1, 1] = rows[1, 1]
    return result


def _check_result(logits: Tensor) -> None:
    if not (isinstance(logits, Tensor) and logits.is_floating_point()):
        raise BadTypeError("joint_rnnt_loss: the joiner must return one floating tensor of logits")
    if logits.shape[:-1] != (3, 3, 3) or logits.shape[-1] == 0:
        raise BadValueError(
            f"joint_rnnt_loss: the joiner gave shape {list(logits.shape)} for inputs [3, 3, 1, H1] and "
            "[3, 1, 3, H2], but must broadcast them and give [3, 3, 3, V]"
        )
    if logits.requires_grad:
        raise BadValueError(
            "joint_rnnt_loss: the joiner uses a tensor that needs a gradient but is not among its "
            "parameters(); register it, or the module that owns it, with the joiner"
        )
