"""The library with warp-transducer's interface, against the real one in Paddle's wheel."""

import concurrent.futures
import ctypes
import json
import math
from pathlib import Path

import numpy as np
import pytest

import sternway as sw
import sternway.warpctc
import test_warpctc
from ctc_cases import assert_near
from rnnt_cases import batch_with_impossible_target, random_batch
from test_warpctc import EXECUTION_FAILED, INVALID_VALUE, SUCCESS, UNTOUCHED, exported_symbols, integers

OURS = Path(sternway.warpctc.rnnt_library_path())
THEIRS = test_warpctc.THEIRS.with_name("libwarprnnt.so")
either_library = pytest.mark.parametrize("path", [OURS, THEIRS], ids=["sternway", "warp-transducer"])


class Options(ctypes.Structure):
    _fields_ = (
        ("loc", ctypes.c_int),
        ("num_threads", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("blank", ctypes.c_int),
        ("maxT", ctypes.c_int),
        ("maxU", ctypes.c_int),
        ("batch_first", ctypes.c_bool),
        ("fastemit_lambda", ctypes.c_float),
    )


def workspace_size(path, *sizes):
    """The status and the bytes, for doubles on the CPU."""
    size = ctypes.c_size_t()
    function = ctypes.CDLL(str(path)).get_rnnt_workspace_size
    return function(*sizes, False, ctypes.byref(size), ctypes.c_size_t(8)), size.value


def compute(path, batch, **changes):
    """The status, costs and gradients, with the batch first. `changes` replace arguments or options."""
    count, frames, positions, classes = batch.logits.shape
    options = Options(0, 1, None, batch.blank, frames, positions, True)
    for name in changes.keys() & dict(Options._fields_):
        setattr(options, name, changes.pop(name))
    status, size = workspace_size(path, frames, positions, count)
    assert status == SUCCESS
    assert size > 0

    batch_axis = 0 if options.batch_first else 2
    scores = np.moveaxis(batch.logits, 0, batch_axis).copy()
    costs = np.full(count, UNTOUCHED, scores.dtype)
    # warp-transducer clears the gradients only if the batch is first.
    gradients = np.full_like(scores, UNTOUCHED if path == OURS or options.batch_first else 0)
    arguments = {
        "activations": scores.ctypes,
        "gradients": gradients.ctypes,
        "labels": batch.targets.ctypes,
        "label_lengths": batch.target_lengths.ctypes,
        "input_lengths": batch.input_lengths.ctypes,
        "alphabet_size": classes,
        "minibatch": count,
        "costs": costs.ctypes,
        "workspace": ctypes.create_string_buffer(size),
        "options": options,
    }
    function = ctypes.CDLL(str(path))["compute_rnnt_loss" + ("_fp64" if scores.dtype == np.float64 else "")]
    return function(*(arguments | changes).values()), costs, np.moveaxis(gradients, batch_axis, 0)


def test_exports_warp_transducers_functions_and_nothing_else():
    assert exported_symbols(OURS) == {name for name in exported_symbols(THEIRS) if name[0] != "_"}


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("labels", "blank", "fastemit_lambda"), [(5, 0, 0.0), (5, 6, 0.25), (0, 0, 0.0)])
def test_one_caller_gets_the_same_from_both(labels, blank, fastemit_lambda, dtype, batch_first):
    """The scores are not normalised, so a softmax on either side would show."""
    batch, exact = (random_batch(labels=labels, blank=blank, dtype=name) for name in (dtype, "float64"))
    options = {"batch_first": batch_first, "fastemit_lambda": fastemit_lambda}
    status, costs, gradients = compute(OURS, batch, **options)
    expected_status, expected_costs, expected_gradients = compute(THEIRS, exact, **options)
    assert status == expected_status == SUCCESS
    assert_near(costs, expected_costs, dtype)
    assert_near(gradients, expected_gradients, dtype)
    assert_near(compute(OURS, batch, gradients=None, **options)[1], expected_costs, dtype)


def test_a_sequence_with_no_path_has_an_infinite_cost_and_no_gradient():
    batch = batch_with_impossible_target()
    assert compute(THEIRS, batch)[1][1] == np.inf
    batch.input_lengths[3] = 0
    status, costs, gradients = compute(OURS, batch)
    assert status == SUCCESS
    assert np.isposinf(costs).tolist() == [False, True, False, True]
    for actual, expected in zip((costs, gradients), batch.answer(from_logits=False), strict=True):
        assert_near(actual, expected)


def test_concurrent_callers_and_thread_limits_give_the_same_bits():
    batch = random_batch(100, 64, 30, dtype="float64")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: compute(OURS, batch, num_threads=n), [1, 0, 2, 2**32 - 1]))
    assert_near(results[0][2], compute(THEIRS, batch)[2], "float64")
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


def assert_refused(path, change):
    status, costs, gradients = compute(path, random_batch(labels=1), **change)
    assert status == INVALID_VALUE
    assert {*costs, *gradients.flat} == {UNTOUCHED}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        *(
            ({name: None}, f"{name} is null")
            for name in ("activations", "labels", "label_lengths", "input_lengths", "costs", "workspace")
        ),
        *(({name: 0}, f"{name} is 0") for name in ("alphabet_size", "minibatch", "maxT", "maxU")),
        ({"fastemit_lambda": -0.5}, "fastemit_lambda is -0.5"),
        ({"loc": 5}, "loc is 5"),
    ],
)
def test_both_refuse_bad_arguments_and_write_nothing(change, reason, capfd):
    assert_refused(THEIRS, change)
    assert_refused(OURS, change)
    assert reason in capfd.readouterr().err


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"input_lengths": integers(9, 10, 9, 9)}, "input_lengths[1] is 10"),
        ({"label_lengths": integers(1, 1, -3, 1)}, "lengths[2] is -3"),
        ({"label_lengths": integers(1, 1, 2, 1)}, "lengths[2] is 2"),
        ({"labels": integers(1, 1, 1, 7)}, "[3][0] is 7"),
        ({"labels": integers(0, 1, 1, 1)}, "is the blank"),
        ({"blank": -1}, "blank_label is -1"),
    ],
)
def test_lengths_labels_and_the_blank_are_checked_too(change, reason, capfd):
    assert_refused(OURS, change)
    assert reason in capfd.readouterr().err


@either_library
@pytest.mark.parametrize("sizes", [(0, 1, 1), (1, 0, 1), (1, 1, -1)], ids=str)
def test_a_workspace_needs_positive_sizes(path, sizes):
    assert workspace_size(path, *sizes) == (INVALID_VALUE, 0)


def test_host_memory_is_refused_for_the_gpu():
    status, costs, _ = compute(OURS, random_batch(), loc=1)
    assert status == (INVALID_VALUE if "cuda:0" in sw.devices() else EXECUTION_FAILED)
    assert set(costs) == {UNTOUCHED}


@either_library
def test_a_c_program_on_our_header_runs_on_either_library(path, tmp_path):
    output = test_warpctc.run_c_program("warprnnt_client.c", path, tmp_path)
    # Each of the two paths weighs 1, and half of them emit the label at the first frame.
    assert output == f"1 {-math.log(2):.5f} {-0.5 * 1.25:.5f} no error\n"


def test_an_unmodified_paddle_program_gives_the_same_under_the_launcher(run_python, tmp_path):
    batch = random_batch(dtype="float64")
    np.savez(tmp_path / "batch.npz", **vars(batch))
    theirs, ours = (
        json.loads(run_python(*launcher, "paddle_program.py", tmp_path / "batch.npz").splitlines()[-1])
        for launcher in ([], ["-m", "sternway.warpctc"])
    )
    assert (ours["libraries"], theirs["libraries"]) == ([str(OURS.resolve())], [str(THEIRS.resolve())])
    for dtype in ("float32", "float64"):
        for actual, expected in zip(ours[dtype], theirs["float64"], strict=True):
            assert_near(actual, expected, dtype)
