"""The library with warp-ctc's interface, against the real one in Paddle's wheel."""

import concurrent.futures
import ctypes
import dataclasses
import importlib.util
import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sternway as sw
import sternway.warpctc
from ctc_cases import assert_near, batch_with_impossible_target, random_batch

OURS = Path(sternway.warpctc.library_path())
THEIRS = Path(importlib.util.find_spec("paddle").origin).parent / "libs" / "libwarpctc.so"
SUCCESS, INVALID_VALUE, EXECUTION_FAILED = 0, 2, 3
UNTOUCHED = 123.0


class Options(ctypes.Structure):
    _fields_ = (("loc", ctypes.c_int), ("threads_or_stream", ctypes.c_size_t), ("blank", ctypes.c_int))


def compute(path, batch, **changes):
    """The status, costs and gradients. `changes` replace arguments of `compute_ctc_loss`."""
    library = ctypes.CDLL(str(path))
    suffix = "_double" if batch.logits.dtype == np.float64 else ""
    _, count, classes = batch.logits.shape
    options = Options(0, 1, batch.blank)
    sizes = {
        "label_lengths": batch.target_lengths.astype(np.int32).ctypes,
        "input_lengths": batch.input_lengths.astype(np.int32).ctypes,
        "alphabet_size": classes,
        "minibatch": count,
    }
    size = ctypes.c_size_t()
    assert library[f"get_workspace_size{suffix}"](*sizes.values(), options, ctypes.byref(size)) == SUCCESS
    assert size.value > 0

    costs = np.full(count, UNTOUCHED, batch.logits.dtype)
    gradients = np.full_like(batch.logits, UNTOUCHED if path == OURS else 0)  # warp-ctc needs zeros
    arguments = {
        "activations": batch.logits.ctypes,
        "gradients": gradients.ctypes,
        "flat_labels": batch.flat_targets.ctypes,
        **sizes,
        "costs": costs.ctypes,
        "workspace": ctypes.create_string_buffer(size.value),
        "options": options,
    }
    return library[f"compute_ctc_loss{suffix}"](*(arguments | changes).values()), costs, gradients


def exported_symbols(path):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", path], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def test_exports_warp_ctcs_functions_and_nothing_else():
    assert exported_symbols(OURS) == {name for name in exported_symbols(THEIRS) if name[0] != "_"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch", [random_batch(), random_batch(blank=6), batch_with_impossible_target()])
def test_one_caller_gets_the_same_from_both(batch, dtype):
    def in_type(name):
        return dataclasses.replace(batch, logits=batch.logits.astype(name))

    status, costs, gradients = compute(OURS, in_type(dtype))
    _, expected_costs, expected_gradients = compute(THEIRS, in_type("float64"))
    assert status == SUCCESS
    assert_near(costs, expected_costs, dtype)
    assert_near(gradients, expected_gradients, dtype)
    assert_near(compute(OURS, in_type(dtype), gradients=None)[1], expected_costs, dtype)


def test_concurrent_callers_and_thread_limits_give_the_same_bits():
    batch = random_batch(200, 16, 64, 40)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: compute(OURS, batch, options=Options(0, n)), [1, 0, 2, 2**32 - 1]))
    assert_near(results[0][2], batch.answer()[1])
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


def integers(*values):
    return (ctypes.c_int * len(values))(*values)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        *(
            ({name: None}, f"{name} is null")
            for name in ("activations", "flat_labels", "label_lengths", "input_lengths", "costs", "workspace")
        ),
        ({"alphabet_size": 0}, "alphabet_size is 0"),
        ({"minibatch": -1}, "minibatch is -1"),
        ({"input_lengths": integers(-3)}, "input_lengths[0] is -3"),
        ({"label_lengths": integers(-3)}, "label_lengths[0] is -3"),
        ({"flat_labels": integers(1, 7)}, "[0][1] is 7"),
        ({"flat_labels": integers(0, 1)}, "is the blank"),
        ({"options": Options(0, 1, -1)}, "blank_label is -1"),
        ({"options": Options(5)}, "loc is 5"),
    ],
)
def test_bad_input_gives_a_status_and_writes_nothing(change, reason, capfd):
    status, costs, gradients = compute(OURS, random_batch(batch=1, labels=2), **change)
    assert status == INVALID_VALUE
    assert reason in capfd.readouterr().err
    assert {*costs, *gradients.flat} == {UNTOUCHED}


def test_host_memory_is_refused_for_the_gpu():
    status, costs, _ = compute(OURS, random_batch(), options=Options(1))
    assert status == (INVALID_VALUE if "cuda:0" in sw.devices() else EXECUTION_FAILED)
    assert set(costs) == {UNTOUCHED}


def run_c_program(name, path, folder):
    """Builds it in `folder` with our headers and the library at `path`, and returns its output."""
    source, program = Path(__file__).parent / "programs" / name, folder / "client"
    flags = ["-std=c11", "-pedantic", "-Wall", "-Werror", f"-I{OURS.parent}", f"-Wl,-rpath,{path.parent}"]
    subprocess.run(["cc", *flags, source, path, "-o", program], check=True)
    return subprocess.check_output(program, text=True)


@pytest.mark.parametrize("path", [OURS, THEIRS], ids=["sternway", "warp-ctc"])
def test_a_c_program_on_our_header_runs_on_either_library(path, tmp_path):
    # Three of the four paths spell the label.
    assert run_c_program("warpctc_client.c", path, tmp_path) == f"2 {-math.log(3 / 4):.5f} no error\n"


def test_an_unmodified_paddle_program_runs_on_it(run_python, tmp_path):
    batch = random_batch(dtype="float64")
    # warp-ctc floors each probability, so it cannot give this loss: the answer itself shows who ran.
    batch.logits[..., batch.targets[0, 0]] = -1000
    np.savez(tmp_path / "batch.npz", **vars(batch))
    output = run_python("-m", "sternway.warpctc", "paddle_program.py", tmp_path / "batch.npz")
    report = json.loads(output.splitlines()[-1])

    assert report["libraries"] == [str(OURS.resolve())]
    expected_loss, expected_grad = batch.answer()
    assert compute(THEIRS, batch)[1][0] < 0.9 * expected_loss[0]
    for dtype in ("float32", "float64"):
        assert_near(report[dtype][0], expected_loss, dtype)
        assert_near(report[dtype][1], expected_grad, dtype)
