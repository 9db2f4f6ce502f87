"""Slow float64 versions of the operators, written from their definitions."""

import itertools

import numpy as np

FLOATING = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", *FLOATING]

# A half type is computed in float32 and rounded once, so it is within one unit in its last place. The others
# get 16 units, for exp, log and sums of a few terms.
TOLERANCE = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 16 * 2**-23, "float64": 16 * 2**-52}


def wide(array):
    return np.asarray(array).astype(np.float64)


def assert_close(result, expected, dtype=None, scale=1.0):
    """`scale` is the size of the terms behind a result: what cancels in a sum leaves its error behind."""
    tolerance = TOLERANCE[dtype or result.dtype]
    assert result.shape == np.shape(expected)
    # Through Python's floats, so that bfloat16 needs no ml_dtypes.
    actual = np.reshape(result.tolist(), result.shape)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def assert_equal(result, expected):
    """The same bits."""
    expected = np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype.name)
    assert result.numpy().tobytes() == expected.tobytes()


def random(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def frame_indices(samples, length, hop):
    """[frames, length]: the sample that each place of each frame holds."""
    return np.arange(0, samples - length + 1, hop)[:, None] + np.arange(length)


def frame(x, length, hop, axis=-1, pad=(0, 0), frames_first=False):
    widths = [(0, 0)] * x.ndim
    widths[axis] = pad
    padded = np.pad(x, widths)
    indices = frame_indices(padded.shape[axis], length, hop)
    return np.take(padded, indices if axis == 0 or frames_first else indices.T, axis=axis)


def overlap_add(frames, hop, axis=-1, frames_first=False):
    if axis != 0:
        frames = np.moveaxis(frames, (-2, -1) if frames_first else (-1, -2), (0, 1))
    count, length, *rest = frames.shape
    signal = np.zeros(((count - 1) * hop + length, *rest), frames.dtype)
    for index in range(count):
        signal[index * hop : index * hop + length] += frames[index]
    return np.moveaxis(signal, 0, axis)


def ctc_by_enumeration(scores, labels, blank=0, from_logits=True):
    """The loss and gradient of one sequence of scores [T, V], summed over every path."""
    frames, classes = scores.shape
    log_probs = log_softmax(scores) if from_logits else scores
    steps = np.arange(frames)
    visits = np.zeros_like(scores)
    total = 0.0
    for path in itertools.product(range(classes), repeat=frames):
        if [label for label, _ in itertools.groupby(path) if label != blank] == list(labels):
            weight = np.exp(log_probs[steps, list(path)].sum())
            visits[steps, list(path)] += weight
            total += weight
    if total == 0:
        return np.inf, visits
    return -np.log(total), (np.exp(log_probs) if from_logits else 0) - visits / total
