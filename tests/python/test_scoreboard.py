"""The benchmarks' own machinery. Nothing here depends on how long a call takes."""

import dataclasses
import importlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return SimpleNamespace(**{name: importlib.import_module(name) for name in ("harness", "results", "page")})


@pytest.fixture
def record(bench, monkeypatch, tmp_path):
    """Reports tables as a script would, and gives the file's contents."""

    def run(script, tables, **options):
        monkeypatch.setattr(sys, "argv", [f"bench/{script}.py"])
        path = tmp_path / "results.json"
        report = bench.harness.Report(bench.harness.Options(json=path, **options), instruction_set="avx2")
        for title, rows in tables.items():
            report.table(title, rows)
        return bench.results.load(path)

    return run


@pytest.mark.parametrize("wrong", [1.001, np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 50_000, -1])
def test_a_wrong_answer_stops_the_run_before_any_timing(bench, wrong, place):
    right, answer, runs = np.ones(100_001), np.ones(100_001, np.float32), []
    answer[place] = wrong

    def check(answers):
        bench.harness.require_close("the sum", answers["peer"], right, 1e-4)

    with pytest.raises(SystemExit, match="the sum is off by"):
        bench.harness.measure({"peer": lambda: runs.append(1) or answer}, bench.harness.Options(), check)
    assert runs == [1]


def test_an_answer_of_another_shape_is_wrong(bench):
    with pytest.raises(SystemExit, match="has shape"):
        bench.harness.require_close("the sum", np.ones(1), np.ones(3), 1)


def test_contenders_take_turns_until_one_is_hopeless(bench, monkeypatch):
    turns, seconds = [], {"ours": 9.0, "fast": 0.1, "slower": 0.5, "hopeless": 1.0}
    monkeypatch.setattr(bench.harness, "_sample", lambda call, wait: seconds[call()])
    calls = {name: lambda name=name: name for name in seconds}
    options, peers = bench.harness.Options(rounds=2, seconds=0), ["fast", "slower", "hopeless", "absent"]
    times = bench.harness.measure(calls, options, len, before_turn=turns.append, rivals=[peers])
    assert turns == [*seconds, *seconds, "ours", "fast", "slower"]
    assert [str(timing) for timing in times.values()] == ["9 s ±0%", "100 ms ±0%", "500 ms ±0%", "1 s"]


@pytest.mark.usefixtures("bfloat16", "jax_on_cpu")
def test_an_operator_that_disagrees_with_its_peer_stops_the_run(bench, monkeypatch):
    monkeypatch.setattr(bench.harness, "thread_limit", lambda: 1)
    race = importlib.import_module("operators").race
    case = importlib.import_module("operator_cases").logsumexp_cases((3, 5), -1)[0]
    case = dataclasses.replace(case, frameworks={"JAX": case.frameworks["JAX"]}, dtypes=["float32"])
    options = bench.harness.Options(rounds=1, seconds=0)
    row = race(case, ["float32"], options)["float32"]
    assert row["times faster"] == row["JAX"].median / row["sternway"].median

    with pytest.raises(SystemExit, match="float32 JAX is off by"):
        race(dataclasses.replace(case, sternway=lambda x: np.asarray(x).max(-1)), ["float32"], options)


def test_a_rerun_replaces_only_what_it_measured(record):
    def rows(**values):
        return [{"case": name, "value": value} for name, value in values.items()]

    def tables(part):
        return {title: table["rows"] for title, table in part["tables"].items()}

    record("ctc", {"speed": rows(a=1, b=2), "errors": rows(a=3)})
    record("ctc", {"speed": rows(a=4)}, threads=2)
    parts = record("ctc", {"speed": rows(c=6, a=5)}, filter="a|c")
    assert tables(parts["ctc"]) == {"speed": rows(a=5, b=2, c=6), "errors": rows(a=3)}
    parts = record("ctc", {"speed": rows(b=7)})
    assert tables(parts["ctc"]) == {"speed": rows(b=7)}
    assert tables(parts["ctc-2"]) == {"speed": rows(a=4)}


def test_a_file_of_something_else_is_left_alone(record, tmp_path):
    (tmp_path / "results.json").write_text("[1]")
    with pytest.raises(SystemExit, match="holds no benchmark results"):
        record("ctc", {"speed": [{"case": "a"}]})
    assert (tmp_path / "results.json").read_text() == "[1]"


def test_misses_come_worst_first(bench, record):
    goal = bench.results.Goal
    goals = {"bare": "MISSED", "near": goal("2x", 0.9), "met": goal("2x", 1.0), "far": goal("2x", 0.1)}
    parts = record("ctc", {"speed": [{"case": name, "n": 1, "goal": cell} for name, cell in goals.items()]})
    assert [miss["row"] for miss in bench.results.misses(parts)] == ["far", "near", "bare"]


PAGE = """Before.
<!-- begin operators -->
old
<!-- end -->
Between.
<!-- begin rnnt -->
not measured again
<!-- end -->
| a GPU table |
"""


def test_the_page_changes_only_between_the_markers_of_what_was_measured(bench, record, tmp_path):
    def rows(*leads):
        return [{"case": case, "times faster": lead} for case, lead in leads]

    float32 = rows(("softmax [9]", 2.5), ("softmax [3]", 0.9), ("softmax_grad [9]", 1.2))
    parts = record("operators", {"float32": float32, "bfloat16": rows(("softmax [9]", 3.0))})
    table = """
| operator | float32 | its gradient | bfloat16 | its gradient |
| --- | --- | --- | --- | --- |
| softmax | 0.9 to 2.5 | 1.2 | 3.0 | - |
"""
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    for _ in range(2):
        bench.page.rewrite(page, parts)
        assert page.read_text() == PAGE.replace("old", table)


@pytest.mark.parametrize("damage", [("rnnt", "rant"), ("old\n<!-- end -->", "old")])
def test_a_damaged_marker_leaves_the_page_whole(bench, tmp_path, damage):
    page = tmp_path / "page.md"
    page.write_text(PAGE.replace(*damage))
    with pytest.raises(SystemExit, match="unknown, or has no end"):
        bench.page.rewrite(page, {})
    assert page.read_text() == PAGE.replace(*damage)


def test_the_chart_is_written_beside_the_page(bench, record, tmp_path):
    pytest.importorskip("matplotlib")
    goal = bench.results.Goal("", 2.0)
    rows = [{"T": t, "scale": 1, "sternway": 1e-6, "PyTorch": t / 1e4, "goal": goal} for t in (200, 2000)]
    page = tmp_path / "page.md"
    page.write_text("<!-- begin ctc-accuracy -->\n<!-- end -->\n")
    bench.page.rewrite(page, record("ctc", {"accuracy": rows}))
    chart = ElementTree.parse(tmp_path / re.findall(r"!\[.*\]\((.*)\)", page.read_text())[0])
    assert {"sternway", "PyTorch", "2,000"} <= set(chart.getroot().itertext())


def test_the_performance_page_has_every_block_once(bench):
    blocks = bench.page.BLOCK.findall((ROOT / "docs" / "performance.md").read_text(encoding="utf-8"))
    assert sorted(name for _, name, _ in blocks) == sorted(bench.page.BLOCKS)
