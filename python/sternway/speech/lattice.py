"""A Viterbi search over a text in which words may be skipped, or said in one of several ways.

Node i is the point before word i. An arc is a sequence of classes that leads from a node to the next (a way
to say the word) or back to the same one (a pause, or speech that the text lacks). A skip leads to any later
node and takes no frames. All costs are in nats. `ctc_align` has no skips, and is far faster, so this search
sees only the doubtful passages of a text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sternway.speech.emissions import Emissions

Costs = NDArray[np.float64]
# Classes of this search alone: a frame between words, and a frame of any speech, as in a gap.
PAUSE, GAP = -2, -1
# For each frame of speech in a gap, and for opening one.
GAP_FRAME_COST, GAP_COST = 1.0, 5.0
# Larger than any path's cost, and small enough to leave float64 its precision.
BARRIER = 1e7


@dataclass(frozen=True)
class Entry:
    """A word: its readings, each with a cost, and the cost of skipping it.

    A skip also pays `edge_cost` if it starts or ends just before the word, unless it skips only whole asides.
    Words of one aside have the same `aside`, and other words None.
    """

    readings: list[tuple[list[int], float]]
    skip_cost: float
    edge_cost: float
    aside: object = None


class Arc(NamedTuple):
    source: int
    target: int
    classes: list[int]
    cost: float
    reading: int = -1


class Step(NamedTuple):
    """An arc of the best path, and its frames [start, end)."""

    arc: Arc
    start: int
    end: int


class Skips:
    def __init__(self, entries: Sequence[Entry], last_edge_cost: float) -> None:
        self._before = np.cumsum([0, *(entry.skip_cost for entry in entries)])
        self._edge = np.array([*(entry.edge_cost for entry in entries), last_edge_cost])
        asides = [None, *(entry.aside for entry in entries), None]
        self._aside_edges = np.flatnonzero([a != b for a, b in pairwise(asides)])
        # No skip between the edges of asides can afford to pass an ordinary word.
        ordinary = np.cumsum([aside is None for aside in asides[:-1]])
        self._aside_before = (self._before + BARRIER * ordinary)[self._aside_edges]

    def spread(self, arrived: Costs) -> Costs:
        """The best score at each node, by arriving there or by a skip from an earlier one."""
        leaving = np.maximum.accumulate(arrived + self._before - self._edge)
        reached: Costs = np.maximum(arrived, leaving - self._before - self._edge)
        if len(edges := self._aside_edges):
            leaving = np.maximum.accumulate(arrived[edges] + self._aside_before)
            reached[edges] = np.maximum(reached[edges], leaving - self._aside_before)
        return reached

    def source(self, arrived: Costs, node: int) -> int:
        """The node from which `spread` reaches this one, which may be itself."""
        costs = self._before[node] - self._before + self._edge + self._edge[node]
        if node in (edges := self._aside_edges):
            own = self._aside_before[edges == node]
            costs[edges] = np.minimum(costs[edges], own - self._aside_before)
        costs[node] = 0
        return int((arrived - costs)[: node + 1].argmax())


def arcs_of(entries: Sequence[Entry], blank: int) -> list[Arc]:
    """In the order of their targets, with a blank between the tokens of a word."""
    arcs = []
    for node in range(len(entries) + 1):
        for reading, (tokens, cost) in enumerate(entries[node - 1].readings if node else ()):
            classes = [each for token in tokens for each in (blank, token)][1:]
            arcs.append(Arc(node - 1, node, classes, cost, reading))
        arcs += [Arc(node, node, [PAUSE], 0), Arc(node, node, [GAP], GAP_COST)]
    return arcs


def count_states(entries: Sequence[Entry]) -> int:
    return sum(2 + sum(2 * len(tokens) for tokens, _ in entry.readings) for entry in entries)


def score_table(emissions: Emissions, frames: range, classes: NDArray[np.intp]) -> Costs:
    """[frames, classes], where the first two of the sorted `classes` are PAUSE and GAP."""
    scores, vocabulary = emissions.scores[frames.start : frames.stop], emissions.vocabulary
    pause = scores[:, :-1].max(axis=1, where=~vocabulary.is_voiced, initial=-np.inf)
    gap = np.maximum(pause, scores.max(axis=1) - GAP_FRAME_COST)
    return np.column_stack([pause, gap, scores[:, classes[2:]]]).astype(np.float64)


def best_path(
    emissions: Emissions, frames: range, entries: Sequence[Entry], last_edge_cost: float
) -> list[Step]:
    """Words that have no step are skipped."""
    arcs, skips = arcs_of(entries, emissions.vocabulary.blank), Skips(entries, last_edge_cost)
    classes, columns = np.unique([each for arc in arcs for each in arc.classes], return_inverse=True)
    lasts = np.cumsum([len(arc.classes) for arc in arcs]) - 1
    firsts = np.concatenate([[0], lasts[:-1] + 1])
    sources, costs = np.array([arc.source for arc in arcs]), np.array([arc.cost for arc in arcs])
    first_arcs = np.searchsorted([arc.target for arc in arcs], range(len(entries) + 2))
    # A blank may be passed over between two different tokens of one arc.
    may_pass = columns != np.roll(columns, 2)
    may_pass &= np.arange(len(columns)) - np.repeat(firsts, lasts - firsts + 1) >= 2
    passing_cost = np.where(may_pass, 0, np.inf)[2:]

    # Each state carries the frame at which its path entered the arc, so only the arcs' ends are recorded.
    scores, entered = np.full(len(columns), -np.inf), np.zeros(len(columns), np.int32)
    end_scores = np.empty((len(frames), len(arcs)), np.float64)
    end_entered = np.empty((len(frames), len(arcs)), np.int32)
    arrived = np.where(np.arange(len(entries) + 1) == 0, 0, -np.inf)
    advanced, advanced_entered = scores.copy(), entered.copy()
    for frame, row in enumerate(score_table(emissions, frames, classes)):
        advanced[1:], advanced_entered[1:] = scores[:-1], entered[:-1]
        passed = scores[:-2] - passing_cost
        np.copyto(advanced_entered[2:], entered[:-2], where=passed > advanced[2:])
        np.maximum(advanced[2:], passed, out=advanced[2:])
        advanced[firsts], advanced_entered[firsts] = skips.spread(arrived)[sources] - costs, frame
        np.copyto(entered, advanced_entered, where=advanced > scores)
        scores = np.maximum(scores, advanced) + row[columns]
        end_scores[frame], end_entered[frame] = scores[lasts], entered[lasts]
        arrived = np.maximum.reduceat(end_scores[frame], first_arcs[:-1])

    steps = []
    node, end = len(entries), len(frames)
    while end:
        node = skips.source(np.maximum.reduceat(end_scores[end - 1], first_arcs[:-1]), node)
        arc = first_arcs[node] + end_scores[end - 1, first_arcs[node] : first_arcs[node + 1]].argmax()
        start = int(end_entered[end - 1, arc])
        steps.append(Step(arcs[arc], frames.start + start, frames.start + end))
        node, end = arcs[arc].source, start
    return steps[::-1]
