"""The CUDA kernels beside PyTorch's and beside a device-to-device copy, on cuda:0."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import harness
import torch
from harness import Row
from torch.nn import functional

import sternway as sw
import sternway.torch

Tensor = torch.Tensor
aten = torch.ops.aten

CTC_SHAPES = [
    (150, 32, 28, 40),
    (500, 32, 32, 150),
    (2000, 4, 32, 600),
    (400, 32, 1024, 80),
    (150, 32, 5000, 20),
    (80, 128, 6625, 12),
    # Not among the targets.
    (25, 256, 97, 8),
    (1000, 16, 256, 250),
    (1500, 64, 29, 200),
    (6000, 1, 32, 1800),
]
CUDNN_MOST_LABELS = 255
# Ten times the L2 cache of an H100.
INPUT_BYTES = 512 << 20
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def require_close(what: str, actual: Any, expected: Tensor, tolerance: float) -> None:
    """Compares on the device, since the results are large."""
    got = actual if isinstance(actual, Tensor) else torch.from_dlpack(actual)
    if got.shape != expected.shape:
        raise SystemExit(f"{what} has shape {tuple(got.shape)}, but should have {tuple(expected.shape)}")
    error = (got.double() - expected.double()).abs().max().item()
    bound = tolerance * expected.double().abs().max().item()
    if not error <= bound:
        raise SystemExit(f"{what} is off by {error:.3g}, but may be off by at most {bound:.3g}")


def ctc_row(shape: tuple[int, int, int, int], options: harness.Options) -> Row:
    frames, batch, classes, labels = shape
    logits = torch.randn(frames, batch, classes, device="cuda", requires_grad=True)
    scores = logits.detach()
    targets = torch.randint(1, classes, (batch, labels), device="cuda")
    # Each route gets its labels and lengths where it is fastest with them.
    lengths = (torch.full((batch,), frames), torch.full((batch,), labels))
    on_device = [length.cuda() for length in lengths]
    for_cudnn = [value.flatten().int().cpu() for value in (targets, *lengths)]

    def with_gradient(loss: Tensor, leaf: Tensor = logits) -> tuple[Tensor, Tensor]:
        return loss.detach(), torch.autograd.grad(loss, leaf)[0]

    def pytorch(*arguments: Tensor, leaf: Tensor = logits) -> tuple[Tensor, Tensor]:
        loss = functional.ctc_loss(leaf.log_softmax(-1), *arguments, reduction="sum")  # type: ignore[arg-type]
        return with_gradient(loss, leaf)

    lists = [length.tolist() for length in lengths]
    ones = torch.ones(batch, device="cuda")

    # PyTorch's own operators called one after another, so that autograd's cost is on neither side.
    def native() -> tuple[Tensor, Tensor]:
        log_probs = scores.log_softmax(-1)
        loss, alphas = aten._ctc_loss(log_probs, targets, *lists, 0)
        gradient = aten._ctc_loss_backward(ones, log_probs, targets, *lists, loss, alphas, 0)
        return loss.sum(), aten._log_softmax_backward_data(gradient, log_probs, -1, scores.dtype)

    def cudnn() -> tuple[Tensor, Tensor]:
        log_probs = scores.log_softmax(-1)
        loss, gradient = aten._cudnn_ctc_loss(log_probs, for_cudnn[0], *lists, 0, True, False)
        return loss.sum(), aten._log_softmax_backward_data(gradient, log_probs, -1, scores.dtype)

    calls: dict[str, harness.Call] = {
        "sternway": lambda: sw.ctc_loss_and_grad(scores, targets, *on_device, reduction="sum"),
        "native": native,
        "cuDNN": cudnn,
        "sternway, autograd": lambda: with_gradient(
            sternway.torch.ctc_loss(logits, targets, *on_device, reduction="sum", from_logits=True)
        ),
        "native, autograd": lambda: pytorch(targets, *lengths),
        "cuDNN, autograd": lambda: pytorch(*for_cudnn),
    }
    if labels > CUDNN_MOST_LABELS:
        del calls["cuDNN"], calls["cuDNN, autograd"]

    exact = pytorch(targets, *lengths, leaf=scores.double().requires_grad_())
    errors: dict[str, float] = {}

    def check(results: dict[str, Any]) -> None:
        for name, (loss, gradient) in results.items():
            ours = name.startswith("sternway")
            require_close(f"{name}'s loss", loss, exact[0], 1e-6 if ours else 1e-4)
            # The peers' float32 log space loses digits with length.
            require_close(f"{name}'s gradient", gradient, exact[1], 1e-5 if ours else 0.2)
            errors[name] = (torch.from_dlpack(gradient) - exact[1]).abs().max().item()

    times = harness.measure(calls, options, check, torch.cuda.synchronize)

    def lead(way: str) -> float:
        peers = [times[name + way].median for name in ("native", "cuDNN") if name in times]
        return min(peers) / times["sternway" + way].median

    return {
        "T, B, V, L": ", ".join(map(str, shape)),
        **{name: times.get(name) for name in ("sternway", "native", "cuDNN")},
        "times faster": lead(""),
        "sternway, autograd": times["sternway, autograd"],
        "times faster, autograd": lead(", autograd"),
        "our error": errors["sternway"],
        "native error": errors["native"],
    }


@dataclasses.dataclass
class Case:
    """`moved` are the inputs whose elements are read; with the results they make the copy's size."""

    ours: harness.Call
    pytorch: harness.Call
    moved: Sequence[Tensor]


def large(dtype: torch.dtype, *shape: int, share: int = 1) -> Tensor:
    """Random values of the given trailing shape that fill `INPUT_BYTES` / `share`."""
    rows = INPUT_BYTES // share // (dtype.itemsize * torch.Size(shape).numel())
    return torch.randn(rows, *shape, device="cuda", dtype=dtype)


def slice_case(op: str, shape: tuple[int, ...], dtype: torch.dtype) -> Case:
    x = large(dtype, *shape)
    forward = op.removesuffix("_grad")
    if op == forward:
        return Case(lambda: getattr(sw, op)(x, 1), lambda: getattr(torch, op)(x, 1), [x])
    y = getattr(torch, forward)(x, 1)
    dy = torch.randn_like(y)
    if forward == "logsumexp":
        return Case(
            lambda: sw.logsumexp_grad(x, y, dy, 1),
            lambda: dy.unsqueeze(1) * (x - y.unsqueeze(1)).exp(),
            [x, dy],
        )
    backward = getattr(torch, f"_{forward}_backward_data")
    return Case(lambda: getattr(sw, op)(y, dy, 1), lambda: backward(dy, y, 1, dtype), [y, dy])


def frame_case(op: str, frames_first: bool, length: int, hop: int, dtype: torch.dtype) -> Case:
    x = large(dtype, 160_000, share=2)

    def turned(frames: Tensor) -> Tensor:
        return frames if frames_first else frames.transpose(1, 2)

    def framed() -> Tensor:
        return turned(x.unfold(1, length, hop)).contiguous()

    if op == "frame":
        return Case(lambda: sw.frame(x, length, hop, frames_first=frames_first), framed, [x])
    dy = torch.randn_like(framed())
    return Case(
        lambda: sw.frame_grad(x, dy, length, hop, frames_first=frames_first),
        lambda: aten.unfold_backward(turned(dy), x.shape, 1, length, hop),
        [dy],
    )


def join_case(op: str, count: int, width: int, dtype: torch.dtype) -> Case:
    xs = [large(dtype, width, share=count) for _ in range(count)]
    if op == "concat":
        return Case(lambda: sw.concat(xs, 1), lambda: torch.cat(xs, 1), xs)
    x = torch.cat(xs, 1)
    return Case(
        lambda: sw.split(x, count, 1), lambda: torch.split_with_sizes_copy(x, [width] * count, 1), [x]
    )


def cast_case(target: str, dtype: torch.dtype) -> Case:
    x = large(dtype, 1024) * 100
    return Case(lambda: sw.cast(x, target), lambda: x.to(getattr(torch, target)), [x])


def assign_case(transposed: bool, dtype: torch.dtype) -> Case:
    x = large(dtype, 4096).t() if transposed else large(dtype, 4096)
    return Case(lambda: sw.assign(x), lambda: x.clone(memory_format=torch.contiguous_format), [x])


def ctc_scaling_case(classes: int, dtype: torch.dtype) -> Case:
    saved = large(dtype, 128, classes)
    upstream = torch.randn(128, device="cuda")
    factors = upstream.to(dtype).view(1, -1, 1)
    return Case(lambda: sw.ctc_loss_grad(saved, upstream), lambda: saved * factors, [saved])


def operator_cases() -> Iterator[tuple[str, Callable[[torch.dtype], Case]]]:
    bind = functools.partial
    for op in ("softmax", "logsumexp", "softmax_grad", "logsumexp_grad"):
        for shape in ((29,), (128,), (1024,), (5001,), (50257,), (256, 256)):
            yield f"{op} [N, {', '.join(map(str, shape))}]", bind(slice_case, op, shape)
    for op in ("log_softmax", "log_softmax_grad"):
        for shape in ((29,), (1024,), (256, 256)):
            yield f"{op} [N, {', '.join(map(str, shape))}]", bind(slice_case, op, shape)
    for op in ("frame", "frame_grad"):
        for first in (False, True):
            for length, hop in ((400, 160), (551, 221)):
                name = f"{op} {length}/{hop}{', frames first' if first else ''}"
                yield name, bind(frame_case, op, first, length, hop)
    for op in ("concat", "split"):
        for count, width in ((4, 256), (3, 333), (64, 3)):
            yield f"{op} {count} x [N, {width}]", bind(join_case, op, count, width)
    for target in ("float16", "int64"):
        yield f"cast to {target}", bind(cast_case, target)
    yield "assign", bind(assign_case, False)
    yield "assign, transposed", bind(assign_case, True)
    for classes in (29, 5000):
        yield f"ctc_loss_grad, V = {classes}", bind(ctc_scaling_case, classes)


def as_list(result: Any) -> list[Any]:
    return [result] if hasattr(result, "shape") else list(result)


def operator_cells(name: str, case: Case, dtype: str, options: harness.Options) -> Row:
    moved = sum(tensor.nbytes for tensor in (*case.moved, *as_list(case.pytorch())))
    source = torch.randn(moved // 8, device="cuda")
    target = torch.empty_like(source)

    def check(results: dict[str, Any]) -> None:
        # PyTorch rounds to bfloat16 between its steps.
        tolerance = 1e-5 if dtype == "float32" else 6e-2
        for ours, theirs in zip(as_list(results["ours"]), as_list(results["PyTorch"]), strict=True):
            require_close(f"{name} in {dtype}", ours, theirs, tolerance)

    calls = {"ours": case.ours, "PyTorch": case.pytorch, "copy": lambda: target.copy_(source)}
    times = harness.measure(calls, options, check, torch.cuda.synchronize)
    ours = times["ours"].median
    return {
        dtype: times["ours"],
        f"of a copy ({dtype})": f"{times['copy'].median / ours:.0%}",
        f"x PyTorch ({dtype})": times["PyTorch"].median / ours,
    }


def main() -> None:
    options = harness.parse_options(__doc__)
    torch.manual_seed(0)
    report = harness.Report(
        options, ["torch"], gpu=torch.cuda.get_device_name(), cudnn=torch.backends.cudnn.version()
    )
    report.table(
        "CTC loss and gradient from float32 logits, called from Python",
        (ctc_row(shape, options) for shape in CTC_SHAPES if options.selects(f"ctc {shape}")),
    )
    rows = []
    for name, make in operator_cases():
        if options.selects(name):
            row: Row = {"case": name}
            for dtype_name, dtype in DTYPES.items():
                row |= operator_cells(name, make(dtype), dtype_name, options)
            rows.append(row)
    report.table("Speed as a share of a copy of the same bytes, and against PyTorch", rows)


if __name__ == "__main__":
    main()
