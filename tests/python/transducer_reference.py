"""The transducer losses from their definitions, in float64."""

import itertools

import numpy as np


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


class Lattice:
    """One sequence: `logits` is [T, U+1, V + durations]. An arc is (t, u, token, duration index or None)."""

    def __init__(
        self, logits, target, *, blank=0, durations=None, sigma=0.0, delay_penalty=0.0, from_logits=True
    ):
        self.logits, self.target = np.asarray(logits, np.float64), list(target)
        self.frames, self.classes = len(logits), self.logits.shape[-1] - len(durations or [])
        self.blank, self.durations, self.from_logits = blank % self.classes, durations, from_logits
        self.sigma, self.delay_penalty = sigma, delay_penalty
        self.scores = self.logits.copy()
        for part in np.split(self.scores, [self.classes], -1)[: 2 if durations else 1]:
            part[...] = log_softmax(part) if from_logits else part
        self.end = (self.frames, len(self.target))

    def arcs_from(self, t, u):
        """Each with the node that it leads to, and its log-weight."""
        moves = [(None, 1, 0), (None, 0, 1)]
        if self.durations:
            moves = [(i, d, labels) for i, d in enumerate(self.durations) for labels in (0, 1) if d + labels]
        for index, frames, labels in moves:
            to = (t + frames, u + labels)
            if (to[0] < self.frames and to[1] <= len(self.target)) or (to == self.end and not labels):
                token = self.target[u] if labels else self.blank
                weight = self.scores[t, u, token] + labels * self.delay_penalty * ((self.frames - 1) / 2 - t)
                if index is not None:
                    weight += self.scores[t, u, self.classes + index] - self.sigma
                yield (t, u, token, index), to, weight

    def paths(self, node=(0, 0)):
        if node == self.end:
            yield [], 0.0
            return
        for arc, to, weight in self.arcs_from(*node):
            for rest, total in self.paths(to):
                yield [arc, *rest], weight + total

    def by_enumeration(self):
        """The logarithm of the weight of all paths, and pairs of an arc and a part of its posterior."""
        paths = list(self.paths())
        total = np.logaddexp.reduce([-np.inf] + [weight for _, weight in paths])
        return total, ((arc, np.exp(weight - total)) for arcs, weight in paths for arc in arcs)

    def by_recursion(self):
        """The same, from alpha and beta."""
        nodes = itertools.product(range(self.frames), range(len(self.target) + 1))
        arcs = [each for node in nodes for each in self.arcs_from(*node)]
        alpha, beta = np.full((2, self.frames + 1, len(self.target) + 1), -np.inf)
        alpha[0, 0] = beta[self.end] = 0
        for arc, to, weight in arcs:
            alpha[to] = np.logaddexp(alpha[to], alpha[arc[:2]] + weight)
        for arc, to, weight in reversed(arcs):
            beta[arc[:2]] = np.logaddexp(beta[arc[:2]], weight + beta[to])
        total = alpha[self.end]
        return total, ((arc, np.exp(alpha[arc[:2]] + weight + beta[to] - total)) for arc, to, weight in arcs)


def loss_and_grad(logits, target, *, enumerate_paths=False, fastemit_lambda=0.0, clamp=None, **options):
    lattice = Lattice(logits, target, **options)
    total, posteriors = lattice.by_enumeration() if enumerate_paths else lattice.by_recursion()
    grad, classes = np.zeros_like(lattice.logits), lattice.classes
    if total == -np.inf:
        return np.inf, grad
    for (t, u, token, index), posterior in posteriors:
        grad[t, u, token] -= posterior * (1 if token == lattice.blank else 1 + fastemit_lambda)
        if index is not None:
            grad[t, u, classes + index] -= posterior
    if lattice.from_logits:
        for part in (np.s_[..., :classes], np.s_[..., classes:]):
            grad[part] -= grad[part].sum(-1, keepdims=True) * np.exp(lattice.scores[part])
    if clamp is not None:
        grad[..., :classes] = grad[..., :classes].clip(-clamp, clamp)
    return -total, grad
