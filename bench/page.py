"""Rewrites the CPU tables and charts of docs/performance.md from the scoreboard's JSON file.

Only what lies between `<!-- begin NAME -->` and `<!-- end -->` changes. A block stays as it is if the file
lacks one of its tables.
"""

from __future__ import annotations

import argparse
import itertools
import re
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

import results
from results import Goal, Parts, Row, Timing

SHAPE = "T, B, V, L"
DTYPES = ("float32", "bfloat16")
BLOCK = re.compile(r"(<!-- begin (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
HARDWARE = ("processor", "host_cores", "instruction_set")
VERSIONS = {
    "sternway": "sternway",
    "compiler": "built by",
    "python": "Python",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "optax": "optax",
    "paddlepaddle": "Paddle",
    **{name: name for name in ("oneDNN", "torchaudio", "transformers", "pyctcdecode", "flashlight-text")},
}


class NotMeasured(Exception):
    pass


class Source:
    """The results, and the charts drawn from them, by file name."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.charts: dict[str, str] = {}

    def rows(self, part: str, title: str) -> list[Row]:
        try:
            return list(self.parts[part]["tables"][title]["rows"])
        except KeyError:
            raise NotMeasured(f"the table '{title}' of the part {part}") from None

    def named(self, part: str, title: str) -> dict[str, Row]:
        return {results.name_of(row): row for row in self.rows(part, title)}

    def chart(self, file: str, caption: str, svg: str) -> str:
        self.charts[file] = svg
        return f"![{caption}]({file})"


def table(rows: list[Row]) -> str:
    """Columns of the same name are told apart by spaces at the end, which do not show."""
    return re.sub(" +", " ", results.markdown(rows, aligned=False))


def marked(cell: object, goal: Goal | None) -> str:
    """Bold if it misses its goal."""
    return results.text(cell) if goal is None or goal.met else f"**{results.text(cell)}**"


def lead(row: Row | None) -> str | None:
    return marked(row["times faster"], row["goal"]) if row and "times faster" in row else None


def own_time(row: Row | None) -> str | None:
    return marked(row["sternway"], row.get("half goal")) if row else None


def machine(source: Source) -> str:
    facts: dict[str, object] = {}
    for name, part in source.parts.items():
        for key, value in part["machine"].items():
            if key in (*HARDWARE, *VERSIONS) and facts.setdefault(key, value) != value:
                raise SystemExit(f"The part {name} ran with {key} {value}, but another with {facts[key]}")
    versions = [f"{label} {facts[key]}" for key, label in VERSIONS.items() if key in facts]
    processor, cores, instructions = (str(facts[key]) for key in HARDWARE)
    text = f"Hardware: {processor}, {cores} cores, {instructions.upper()}. Versions: {', '.join(versions)}."
    return textwrap.fill(text, 120)


def speed_chart(source: Source) -> str:
    import charts

    ctc, operators = ({dtype: source.rows(part, dtype) for dtype in DTYPES} for part in ("ctc", "operators"))
    return source.chart("speed.svg", "Speed against the fastest peer", charts.speed(ctc, operators))


def ctc_speed(source: Source) -> str:
    columns = (SHAPE, "sternway", "PyTorch", "optax", "warp-ctc")
    return table(
        [
            {column: row[column] for column in columns} | {"times faster": lead(row), "copies": row["copies"]}
            for row in source.rows("ctc", "float32")
        ]
    )


def ctc_variants(source: Source) -> str:
    half, half_two = source.named("ctc", "bfloat16"), source.named("ctc-2", "bfloat16")
    return table(
        [
            {
                SHAPE: name,
                "two threads": own_time(two),
                "times faster": lead(two),
                "bfloat16": own_time(half.get(name)),
                "times faster ": lead(half.get(name)),
                "bfloat16, two threads": own_time(half_two.get(name)),
                "times faster  ": lead(half_two.get(name)),
            }
            for name, two in source.named("ctc-2", "float32").items()
        ]
    )


def ctc_second_thread(source: Source) -> str:
    return table(
        [
            {SHAPE: row[SHAPE], "speed-up": marked(row["speed-up"], row["goal"]), "ceiling": row["ceiling"]}
            for row in source.rows("ctc-2", "second thread")
        ]
    )


def ctc_accuracy(source: Source) -> str:
    import charts

    rows = source.rows("ctc", "accuracy")
    lines: dict[int, Row] = {}
    for row in sorted(rows, key=lambda row: (row["T"], row["scale"])):
        line = lines.setdefault(row["T"], {"T": row["T"]})
        scale = f" x{row['scale']}" * (row["scale"] != 1)
        line[f"sternway{scale}"] = marked(f"{row['sternway']:.1e}", row["goal"])
        line[f"PyTorch{scale}"] = f"{row['PyTorch']:.2g}"
    chart = source.chart("gradient-error.svg", "Gradient error against length", charts.gradient_error(rows))
    return f"{chart}\n\n{table(list(lines.values()))}"


def frameworks(source: Source) -> str:
    paddle, jax = source.named("frameworks", "Paddle"), source.named("frameworks", "JAX")
    return table(
        [
            {
                SHAPE: name,
                "PyTorch, `from_logits=True`": lead(row),
                "PyTorch, drop-in": row["drop-in, times faster"],
                "Paddle": lead(paddle.get(name)),
                "JAX": lead(jax.get(name)),
            }
            for name, row in source.named("frameworks", "PyTorch").items()
        ]
    )


def fastest_peer(row: Row) -> str:
    peers = {name: cell for name, cell in row.items() if isinstance(cell, Timing)}
    name = min(peers.keys() - {"sternway", "copy"}, key=lambda name: peers[name].median)
    return f"{name} {peers[name]}"


def operators(source: Source, part: str) -> str:
    bfloat16 = source.named(part, "bfloat16")
    float16 = source.named(part, "float16") if part == "operators" else None
    return table(
        [
            {
                "case": name.removesuffix(" axis -1"),
                "float32": row["sternway"],
                "fastest peer": fastest_peer(row),
                "times faster": lead(row),
                "copies": row["copies"],
                "bfloat16": own_time(bfloat16.get(name)),
                "times faster ": lead(bfloat16.get(name)),
                **({} if float16 is None else {"float16": own_time(float16.get(name))}),
            }
            for name, row in source.named(part, "float32").items()
        ]
    )


def tiny_calls(source: Source) -> str:
    native = source.named("tiny", "C++")
    lines = []
    for name, row in source.named("tiny", "Python").items():
        line = {"operator": name, "Python": marked(row["sternway"], row["goal"]), "PyTorch": row["PyTorch"]}
        if cxx := native.get(name):
            line["C++"], line["C++ with `out`"] = cxx["sternway"], marked(cxx["with out"], cxx["goal"])
            line["its heap allocations"] = marked(cxx["heap allocations"], cxx["heap goal"])
        lines.append(line)
    return table(lines)


def scaling(source: Source) -> str:
    def per_work(rows: list[Row], what: str) -> str:
        return ", ".join(
            marked(f"{row[f'{what} grows'] / row['work grows']:.2f}", row[f"{what} goal"]) for row in rows
        )

    lines = []
    for name, group in itertools.groupby(source.rows("scaling", "growth"), lambda row: row["case"]):
        rows = list(group)
        lines.append(
            {
                "from": name.removesuffix(" axis -1"),
                "ten times the": ", ".join(row["size"] for row in rows),
                "time": per_work(rows, "time"),
                "a copy's time": ", ".join(f"{row['copy time per byte grows']:.2f}" for row in rows),
                "peak memory": per_work(rows, "memory"),
            }
        )
    return table(lines)


def whole_part(source: Source, part: str, without: tuple[str, ...] = ()) -> str:
    """Every table under its title, less the columns whose figures the page has elsewhere."""
    if part not in source.parts:
        raise NotMeasured(f"the part {part}")

    def shown(cell: object) -> object:
        return results.text(cell).replace(results.verdict(False), "**missed**")

    pieces = []
    for title, stored in source.parts[part]["tables"].items():
        rows = [
            {key: shown(cell) for key, cell in row.items() if key not in without} for row in stored["rows"]
        ]
        pieces += [textwrap.fill(f"{title.rstrip('.')}. {stored['notes']}".strip(), 120), table(rows)]
    return "\n\n".join(pieces)


BLOCKS: dict[str, Callable[[Source], str]] = {
    "machine": machine,
    "speed-chart": speed_chart,
    "ctc": ctc_speed,
    "ctc-variants": ctc_variants,
    "ctc-second-thread": ctc_second_thread,
    "ctc-accuracy": ctc_accuracy,
    "transducer": partial(whole_part, part="transducer"),
    "transducer-second-thread": partial(whole_part, part="transducer-2"),
    "frameworks": frameworks,
    "operators": partial(operators, part="operators"),
    "operators-two-threads": partial(operators, part="operators-2"),
    "tiny-calls": tiny_calls,
    "scaling": scaling,
    "align": partial(whole_part, part="align"),
    "decode": partial(whole_part, part="decode"),
    "opencl": partial(whole_part, part="opencl", without=("CPU kernel", "PyTorch")),
}


def rewrite(page: Path, parts: Parts) -> None:
    """Writes nothing until every block has been made."""
    source = Source(parts)

    def replace(block: re.Match[str]) -> str:
        begin, name, end = block.groups()
        if name not in BLOCKS or block[0].count("<!-- begin") > 1:
            raise SystemExit(f"{page}: the block {name} is unknown, or has no end")
        try:
            return f"{begin}\n{BLOCKS[name](source)}\n\n{end}"
        except NotMeasured as missing:
            print(f"The block {name} stays as it is, since the results lack {missing}.")
            return block[0]

    text = BLOCK.sub(replace, page.read_text(encoding="utf-8"))
    for file, svg in source.charts.items():
        results.replace_file(page.parent / file, svg)
    results.replace_file(page, text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=results.DEFAULT_PATH, help="the scoreboard's results")
    parser.add_argument("--page", type=Path, default=Path(__file__).parent.parent / "docs" / "performance.md")
    arguments = parser.parse_args()
    if not (parts := results.load(arguments.json)):
        raise SystemExit(f"{arguments.json} holds no results; run the scoreboard first")
    rewrite(arguments.page, parts)


if __name__ == "__main__":
    main()
