"""Rewrites the CPU tables and charts of docs/performance.md from the scoreboard's JSON file.

Only what lies between `<!-- begin NAME -->` and `<!-- end -->` changes. A block stays as it is if the file
lacks one of its tables.
"""

from __future__ import annotations

import argparse
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import results
from results import Parts, Row, Timing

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
    **{name: name for name in ("oneDNN", "torchaudio", "transformers")},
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
    return re.sub(" +", " ", results.markdown(rows, aligned=False))


def table_of(rows: list[Row], *columns: str) -> str:
    return table([{column: row[column] for column in columns} for row in rows])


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
    """The plain shapes. The chart has their variants too."""
    rows = [
        row for row in source.rows("ctc", "float32") if row[SHAPE][-1].isdigit() and "x" not in row[SHAPE]
    ]
    return table_of(rows, SHAPE, "sternway", "PyTorch", "optax", "warp-ctc", "times faster")


def rnnt_speed(source: Source) -> str:
    rows = source.rows("transducer", "RNN-T")
    return table_of(rows, "B, T, U, V", "sternway", "torchaudio", "Paddle", "times faster")


def ctc_accuracy(source: Source) -> str:
    import charts

    rows = source.rows("ctc", "accuracy")
    return source.chart("gradient-error.svg", "Gradient error against length", charts.gradient_error(rows))


def frameworks(source: Source) -> str:
    paddle, jax = source.named("frameworks", "Paddle"), source.named("frameworks", "JAX")
    return table(
        [
            {
                SHAPE: name,
                "PyTorch, `from_logits=True`": row["times faster"],
                "PyTorch, drop-in": row["drop-in, times faster"],
                "Paddle": paddle[name]["times faster"],
                "JAX": jax[name]["times faster"],
            }
            for name, row in source.named("frameworks", "PyTorch").items()
        ]
    )


def span(values: list[float]) -> str | None:
    ends = dict.fromkeys(f"{end(values):.1f}" for end in (min, max)) if values else ()
    return " to ".join(ends) or None


def operators(source: Source) -> str:
    """The range of the lead over all shapes, with each gradient beside its operator."""
    leads: dict[tuple[str, str], list[float]] = defaultdict(list)
    for dtype in DTYPES:
        for row in source.rows("operators", dtype):
            if "times faster" in row:
                leads[row["case"].split()[0], dtype].append(row["times faster"])
    return table(
        [
            {
                "operator": name,
                "float32": span(leads[name, "float32"]),
                "its gradient": span(leads[f"{name}_grad", "float32"]),
                "bfloat16": span(leads[name, "bfloat16"]),
                "its gradient ": span(leads[f"{name}_grad", "bfloat16"]),
            }
            for name in dict.fromkeys(name for name, _ in leads if not name.endswith("_grad"))
        ]
    )


def slower_operators(source: Source) -> str:
    """The float32 cases that a peer wins."""

    def loss(row: Row) -> str:
        peers = {name: cell.median for name, cell in row.items() if isinstance(cell, Timing)}
        winner = min(peers.keys() - {"sternway", "copy"}, key=peers.__getitem__)
        return f"`{row['case'].removesuffix(' axis -1')}` ({row['times faster']:.2f} of {winner}'s speed)"

    lost = [loss(row) for row in source.rows("operators", "float32") if row["times faster"] < 1]
    verdict = f"a peer was faster at {', '.join(lost)}" if lost else "no peer was faster at any shape"
    return textwrap.fill(f"Among the other operators in float32, {verdict} in this run.", 120)


BLOCKS: dict[str, Callable[[Source], str]] = {
    "machine": machine,
    "speed-chart": speed_chart,
    "ctc": ctc_speed,
    "ctc-accuracy": ctc_accuracy,
    "frameworks": frameworks,
    "rnnt": rnnt_speed,
    "operators": operators,
    "slower-operators": slower_operators,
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
