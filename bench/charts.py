"""The two charts of the performance page, as SVG text."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from results import Row

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#666666"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    # Text stays text, and the same figures give the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "sternway",
}
PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,g}")


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _dots(axes: Any, title: str, tables: Mapping[str, Sequence[Row]], label: Any) -> None:
    """A line for each label, and on it a dot for each row."""
    labels = list(dict.fromkeys(label(row) for rows in tables.values() for row in rows))
    for (dtype, rows), color, shift in zip(tables.items(), (BLUE, ORANGE), (-0.14, 0.14), strict=True):
        raced = [row for row in rows if "times faster" in row]
        places = [labels.index(label(row)) + shift for row in raced]
        axes.scatter([row["times faster"] for row in raced], places, 16, color, label=dtype, linewidths=0)
    axes.axvline(1, color=GREY, linewidth=1)
    axes.set(title=title, xscale="log", xlabel="times the fastest peer's speed, one thread")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=PLAIN_NUMBERS, minor_locator=NullLocator()
    )
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid()


@matplotlib.rc_context(STYLE)
def speed(ctc: Mapping[str, Sequence[Row]], operators: Mapping[str, Sequence[Row]]) -> str:
    """Both map 'float32' and 'bfloat16' to their rows."""
    figure = Figure((9, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _dots(left, "CTC at T, B, V, L", ctc, lambda row: row["T, B, V, L"])
    _dots(right, "Other operators, a dot for each shape", operators, lambda row: row["case"].split()[0])
    figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=2, handletextpad=0)
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def gradient_error(rows: Sequence[Row]) -> str:
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    scales = sorted({row["scale"] for row in rows})
    for side, color in (("PyTorch", ORANGE), ("sternway", BLUE)):
        for scale, line in zip(scales, ("-", "--", ":"), strict=False):
            points = sorted((row["T"], row[side]) for row in rows if row["scale"] == scale)
            label = side + f", logits x{scale}" * (scale != 1)
            axes.plot(*zip(*points, strict=True), line, color=color, marker=".", label=label)
    axes.set(title="Largest error of the float32 CTC gradient", xlabel="frames", xscale="log", yscale="log")
    axes.set_xticks(sorted({row["T"] for row in rows}))
    axes.xaxis.set(major_formatter=PLAIN_NUMBERS, minor_locator=NullLocator())
    axes.yaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_locator=NullLocator())
    axes.grid()
    figure.legend(loc="outside center right")
    return _svg(figure)
