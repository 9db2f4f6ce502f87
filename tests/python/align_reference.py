"""Slow, plain statements of what `ctc_align` computes, in float64."""

import itertools

import numpy as np

ENTRY_FRAMES = 10


def collapse(path, blank=0):
    return [token for token, _ in itertools.groupby(path) if token != blank]


def best_by_enumeration(scores, target, blank=0):
    """The best score of any sequence of classes that spells `target`."""
    frames, classes = scores.shape
    paths = itertools.product(range(classes), repeat=frames)
    totals = (path_score(scores, path, blank) for path in paths if collapse(path, blank) == list(target))
    return max(totals, default=-np.inf)


def with_wildcard_class(scores, blank, penalty):
    return np.column_stack([scores, np.maximum(scores[:, blank], scores.max(axis=1) - penalty)])


def viterbi(scores, target, blank=0, penalty=1.0):
    """The best score, from a graph of states and their predecessors. The wildcard's id is V."""
    wildcard = scores.shape[1]
    scores = with_wildcard_class(scores.astype(np.float64), blank, penalty)
    classes, sources, costs = [blank], [[0]], [0.0]
    last_label, ends = None, [0]
    for token in target:
        state = len(classes)
        if token == wildcard:
            classes, costs = [*classes, token], [*costs, ENTRY_FRAMES * penalty]
            sources.append([end for end in ends if classes[end] != wildcard])
            ends = [*ends, state]
            continue
        classes += [token, blank]
        costs += [0.0, 0.0]
        sources += [[end for end in ends if end != last_label or classes[end] != token], [state]]
        last_label, ends = state, [state, state + 1]

    width = max(map(len, sources))
    table = np.array([row + [len(classes)] * (width - len(row)) for row in sources]).T
    classes, costs = np.array(classes), np.array(costs)
    values = np.full(len(classes) + 1, -np.inf)
    values[0] = 0
    for frame in scores:
        values[:-1] = np.maximum(values[:-1], values[table].max(axis=0) - costs) + frame[classes]
    return values[ends].max()


def path_score(scores, path, blank=0, penalty=1.0):
    """Adds the frames of a path up in order."""
    wildcard = scores.shape[1]
    scores = with_wildcard_class(scores.astype(np.float64), blank, penalty)
    total, previous = 0.0, None
    for frame, token in zip(scores, path, strict=True):
        total = total - (ENTRY_FRAMES * penalty if token == wildcard != previous else 0) + frame[token]
        previous = token
    return total
