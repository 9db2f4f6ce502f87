"""The OpenCL plug-in from Python. A plug-in stays loaded for good, so each test has a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import sternway as sw

LIBRARY = Path(sw.__file__).parents[2] / "plugins" / "opencl" / "libsternway_opencl.so"
PRELUDE = f"""
import os
import numpy as np
import sternway as sw
LIBRARY, DEVICE = {str(LIBRARY)!r}, "opencl:0"
random = np.random.default_rng(0)
def host(tensor):
    return tensor.to("cpu").numpy()
"""


@pytest.fixture
def run():
    if not LIBRARY.exists():
        pytest.skip("the OpenCL plug-in has not been built")

    def run_source(source, **environment):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run_source


def test_every_operator_of_the_contract_is_native(run):
    served = run("""
        assert sw.load_plugin(LIBRARY)[0] == DEVICE
        print(*{f"{kernel.op}/{kernel.dtype}" for kernel in sw.kernels() if kernel.backend == "opencl"})
    """)
    computing = ["ctc_loss", "softmax", "log_softmax", "logsumexp"]
    computing += [f"{op}_grad" for op in computing] + [
        "ctc_loss_and_grad",
        "add",
        "frame_grad",
        "overlap_add",
    ]
    copying = ["frame", "concat", "concat_grad", "split", "cast", "assign", "sum_rows"]
    floating = ["float16", "bfloat16", "float32", "float64"]
    others = ["bool", "int8", "uint8", "int16", "int32", "int64"]
    wanted = {f"{op}/{dtype}" for op in computing + copying for dtype in floating}
    wanted |= {f"{op}/{dtype}" for op in copying for dtype in others}
    assert wanted <= set(served.split())


def test_the_tape_agrees_with_pytorch(run, torch):
    run(
        """
        import torch
        signal = random.standard_normal((3, 400))
        targets, lengths = random.integers(1, 24, (3, 9)), np.array([48, 30, 41])

        x = sw.tensor(signal, "float32", DEVICE, requires_grad=True)
        frames = sw.frame(sw.cast(x, "float64"), 24, 8, frames_first=True)
        left, right = sw.split(frames, [10, 14], -1)
        scores = sw.concat([sw.softmax(right), sw.log_softmax(left)], -1)
        loss = sw.ctc_loss(scores, targets, lengths, batch_first=True, reduction="mean")
        loss.backward()
        sw.logsumexp(sw.overlap_add(frames, 8, frames_first=True)).backward()

        t = torch.tensor(signal, dtype=torch.float32, requires_grad=True)
        cut = t.double().unfold(-1, 24, 8)
        joined = torch.cat([cut[..., 10:].softmax(-1), cut[..., :10].log_softmax(-1)], -1)
        wanted = torch.nn.functional.ctc_loss(
            joined.log_softmax(-1).transpose(0, 1), torch.tensor(targets), lengths.tolist(), [9] * 3
        )
        added = torch.nn.functional.fold(cut.transpose(1, 2), (1, 400), (1, 24), stride=(1, 8))
        (wanted + added.flatten().logsumexp(0)).backward()

        assert x.grad.device == DEVICE
        np.testing.assert_allclose(loss.item(), wanted.item(), rtol=1e-12)  # float64 throughout
        np.testing.assert_allclose(host(x.grad), t.grad, rtol=1e-6, atol=1e-7)  # three roundings to float32
        """,
        STERNWAY_PLUGINS=str(LIBRARY),
    )


def test_threads_that_start_together_get_their_own_answers(run):
    run("""
        from concurrent.futures import ThreadPoolExecutor
        sw.load_plugin(LIBRARY)
        inputs = [random.standard_normal((20 + i, 2, 5 + 3 * i), np.float32) for i in range(4)]

        def work(x):
            loss, grad = sw.ctc_loss_and_grad(sw.log_softmax(sw.tensor(x, device=DEVICE)), [[1, 2], [3, 3]])
            return host(grad)

        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(work, inputs * 50))
        for i, x in enumerate(inputs):
            wanted = sw.ctc_loss_and_grad(x, [[1, 2], [3, 3]])[1].numpy()
            np.testing.assert_allclose(results[i], wanted, atol=1e-5)  # the promised bound
            assert all(np.array_equal(again, results[i]) for again in results[i::4])
    """)


def test_a_program_is_built_once_and_a_failed_build_shows_the_log(run):
    message = run("""
        sw.load_plugin(LIBRARY)
        x = sw.tensor(np.zeros(4, np.float32), device=DEVICE)
        sw.softmax(x)
        os.environ["STERNWAY_OPENCL_OPTIONS"] = "-DkFloat32=("
        assert host(sw.softmax(x)).tolist() == [0.25] * 4
        try:
            sw.cast(x, "int32")
        except sw.DeviceError as error:
            print(error)
        del os.environ["STERNWAY_OPENCL_OPTIONS"]
        assert host(sw.cast(x, "int32")).tolist() == [0] * 4
    """)
    introduction, log = message.split("The compiler's log:")
    assert "cast" in introduction
    assert "the arithmetic program did not build" in introduction
    assert "plans.h:" in log
    assert "expected identifier" in log


@pytest.mark.parametrize(
    ("variable", "reason"),
    [
        ("OCL_ICD_VENDORS", "no OpenCL driver is installed"),
        ("STERNWAY_OPENCL_GEOMETRY", "must be cpu or gpu"),
    ],
)
def test_a_failed_start_gives_its_reason(run, tmp_path, variable, reason):
    source = """
        try:
            sw.load_plugin(LIBRARY)
        except sw.PluginStartError as error:
            print(error)
        assert DEVICE not in sw.devices()
    """
    assert reason in run(source, **{variable: str(tmp_path)})


def test_a_buffer_too_large_for_the_device_is_a_memory_error(run):
    message = run("""
        sw.load_plugin(LIBRARY)
        try:
            sw.empty((2**50,), device=DEVICE)
        except sw.MemoryError as error:
            print(error)
        assert host(sw.zeros((2,), device=DEVICE)).tolist() == [0, 0]
    """)
    assert "the device's largest" in message


def test_a_device_that_cannot_open_leaves_the_others(run):
    program = """
        try:
            print(*sw.load_plugin(LIBRARY), host(sw.assign(sw.tensor([7], device=DEVICE))))
        except sw.PluginStartError as error:
            print(error)
    """
    driver = LIBRARY.parents[2] / "tests" / "opencl" / "libsternway_refusing_driver.so"
    environment = {"LD_PRELOAD": str(driver), "POCL_DEVICES": "pthread pthread"}
    assert run(program, REFUSED_CONTEXTS="0", **environment) == "opencl:0 opencl:1 [7]"
    assert run(program, REFUSED_CONTEXTS="1", **environment) == "opencl:0 [7]"
    assert "no device could be opened; clCreateContext" in run(program, REFUSED_CONTEXTS="2", **environment)
