"""The results of the benchmarks: their cells, their Markdown form, and the JSON file that holds them all.

The file maps the name of each part of the scoreboard to its `machine` and its `tables`. A table has
`notes` and `rows`, and a row maps column names to cells.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]
Parts = dict[str, dict[str, Any]]

DEFAULT_PATH = Path(__file__).parent.parent / "build" / "scoreboard.json"


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds per call. `spread` is the interquartile range as a fraction of the median."""

    median: float
    spread: float
    rounds: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> Timing:
        low, high = np.percentile(samples, [25, 75])
        median = statistics.median(samples)
        return cls(median, float(high - low) / median, len(samples))

    def __str__(self) -> str:
        units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))
        scale, unit = next((u for u in units if self.median >= 0.9995 * u[0]), (1e-9, "ns"))
        return f"{self.median / scale:.3g} {unit}" + f" ±{self.spread / 2:.0%}" * (self.rounds > 1)


@dataclasses.dataclass(frozen=True)
class Goal:
    """`score` is the share of `aim` that was reached: at 0.5 the call must become twice as fast."""

    aim: str
    score: float

    @property
    def met(self) -> bool:
        return self.score >= 1

    def __str__(self) -> str:
        return verdict(self.met)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def text(cell: object) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, float):
        return f"{cell:.0f}" if 999.5 <= cell < 1e6 else f"{cell:.3g}"
    return str(cell)


def markdown(rows: Sequence[Mapping[str, object]], aligned: bool = True) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([text(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) if aligned else 0 for cells in zip(*lines, strict=True)]
    lines.insert(1, ["---".ljust(width, "-") for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def name_of(row: Row) -> str:
    """The text that a row starts with tells it from the others of its table."""
    first, *rest = row.values()
    return " ".join([text(first), *itertools.takewhile(lambda cell: isinstance(cell, str), rest)])


def merged(old: Iterable[Row], new: Iterable[Row]) -> list[Row]:
    """Each new row takes the place of the old one of its name, or else goes last."""
    return list({name_of(row): row for row in (*old, *new)}.values())


def _as_cell(fields: dict[str, Any]) -> object:
    for kind in (Timing, Goal):
        if list(fields) == [field.name for field in dataclasses.fields(kind)]:
            return kind(**fields)
    return fields


def _as_json(cell: Any) -> object:
    return cell.item() if isinstance(cell, np.generic) else dataclasses.asdict(cell)


def load(path: Path) -> Parts:
    """A file that does not exist yet holds no parts."""
    if not path.exists():
        return {}
    try:
        parts: Parts = json.loads(path.read_text(encoding="utf-8"), object_hook=_as_cell)["parts"]
    except (ValueError, KeyError, TypeError):
        raise SystemExit(f"{path} exists, but holds no benchmark results") from None
    return parts


def replace_file(path: Path, content: str) -> None:
    """An interruption leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.write_text(content, encoding="utf-8")
    draft.replace(path)


def save(path: Path, parts: Parts) -> None:
    replace_file(path, json.dumps({"parts": parts}, indent=1, default=_as_json) + "\n")


def misses(parts: Parts) -> list[Row]:
    """A row for each goal that is missed, the worst first. Bare verdicts have no score, and come last."""
    found: list[Row] = []
    for name, part in parts.items():
        for title, table in part["tables"].items():
            for row in table["rows"]:
                for column, cell in row.items():
                    if verdict(False) in str(cell):
                        score, aim = (cell.score, cell.aim) if isinstance(cell, Goal) else (None, column)
                        where = f"{name}: {title.splitlines()[0]:.40}"
                        found.append({"share of goal": score, "row": name_of(row), "in": where, "goal": aim})
    return sorted(found, key=lambda miss: 1 if miss["share of goal"] is None else miss["share of goal"])
