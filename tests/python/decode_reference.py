"""Plain CTC decoders over float64 scores [T, V], written from their definitions."""

import itertools
import math
from collections import defaultdict

import numpy as np


def collapse(path, blank=0):
    """The tokens of a path, and the frames at which they start."""
    frames = [t for t, label in enumerate(path) if label != blank and (t == 0 or label != path[t - 1])]
    return [int(path[t]) for t in frames], frames


def by_enumeration(scores, blank=0):
    """Maps each possible transcript to its log-probability and the frames of its best path."""
    paths = defaultdict(list)
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        score = math.fsum(scores[t, label] for t, label in enumerate(path))
        tokens, frames = collapse(path, blank)
        if score > -math.inf:
            paths[tuple(tokens)].append((score, frames))
    return {tokens: (np.logaddexp.reduce([s for s, _ in own]), max(own)[1]) for tokens, own in paths.items()}


def prefix_search(scores, width, blank=0):
    """The last beam, best first, as (tokens, score, frames). Every extension of every prefix is tried."""
    impossible = (-math.inf, (-math.inf, ()))
    # Per prefix, for paths that end in a blank and in a label: their sum, and the best one with its frames.
    beam = {(): [(0.0, (0.0, ())), impossible]}

    def total(endings):
        return np.logaddexp(endings[0][0], endings[1][0])

    for t, row in enumerate(scores.tolist()):
        following = defaultdict(lambda: [impossible, impossible])
        for prefix, endings in beam.items():
            for ends_in_label, (weight, (best, frames)) in enumerate(endings):
                for label, score in enumerate(row if weight > -math.inf else ()):
                    is_new = label != blank and not (ends_in_label and label == prefix[-1])
                    target = following[(*prefix, label) if is_new else prefix]
                    old_weight, old_best = target[label != blank]
                    path = (best + score, (*frames, t) if is_new else frames)
                    target[label != blank] = (np.logaddexp(old_weight, weight + score), max(old_best, path))
        ranked = sorted(following.items(), key=lambda item: -total(item[1]))
        beam = {prefix: endings for prefix, endings in ranked[:width] if total(endings) > -math.inf}
    return [(list(prefix), total(e), list(max(e[0][1], e[1][1])[1])) for prefix, e in beam.items()]
