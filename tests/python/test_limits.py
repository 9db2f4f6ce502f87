"""Memory that runs out, and memory over a long run. The C++ table has the tensors past 2^31 elements."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")

PREAMBLE = """
        import os, resource
        import numpy as np
        import sternway as sw

        def bytes_of(kind):
            pages = open("/proc/self/statm").read().split()[["mapped", "resident"].index(kind)]
            return int(pages) * os.sysconf("SC_PAGE_SIZE")

        def repeated(*shape):
            return np.broadcast_to(np.float32(0), shape)
"""

# Each call has a small input and a result of at least 4 * n bytes. A refusal that had first filled any large
# part of that would show in the peak.
REFUSALS = """
        rows = np.zeros((2, 1), np.float32)
        calls = {
            "zeros": lambda: sw.zeros(n),
            "assign": lambda: sw.assign(repeated(n)),
            "cast": lambda: sw.cast(repeated(n), "float64"),
            "softmax": lambda: sw.softmax(repeated(n // 4, 4)),
            "logsumexp": lambda: sw.logsumexp(repeated(n, 2), 1),
            "concat": lambda: sw.concat([repeated(n), repeated(1)]),
            "split": lambda: sw.split(repeated(2, n), 2),
            "frame": lambda: sw.frame(np.zeros(1, np.float32), 1, 1, pad=(n, 0)),
            "overlap_add": lambda: sw.overlap_add(rows.T, n),
            "SelectedRows.to_dense": lambda: sw.SelectedRows([0, 1], rows, n).to_dense(),
            "ctc_loss_and_grad": lambda: sw.ctc_loss_and_grad(repeated(n // 1024, 1, 1024), [[1]]),
        }
        before = bytes_of("resident")
        for name, call in calls.items():
            try:
                call()
                print(name, "gave a result")
            except sw.MemoryError as error:
                assert str(error).startswith(name), error
        peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
        assert int(peak.split()[1]) * 1024 - before < 50e6, peak
        assert sw.logsumexp(np.zeros(1)).item() == 0
"""


def test_a_result_larger_than_memory_is_refused_at_once(run_program):
    size = """
        totals = [line for line in open("/proc/meminfo") if line.startswith(("MemTotal", "SwapTotal"))]
        n = sum(int(line.split()[1]) for line in totals) * 1024 // 2
    """
    assert run_program(PREAMBLE + size + REFUSALS) == ""


def test_a_result_larger_than_the_address_space_limit_is_refused_at_once(run_program):
    cap = """
        resource.setrlimit(resource.RLIMIT_AS, (bytes_of("mapped") + 2**28,) * 2)
        n = 2**28
    """
    assert run_program(PREAMBLE + cap + REFUSALS) == ""


def test_under_a_limit_the_cache_makes_room_and_threads_are_optional(run_program):
    program = """
        sw.set_num_threads(256)  # their stacks alone would exceed the limit
        x = np.zeros((4096, 4096), np.float32)
        resource.setrlimit(resource.RLIMIT_AS, (bytes_of("mapped") + 200 * 2**20,) * 2)
        for megabytes in (60, 100, 150, 80):
            sw.empty(megabytes << 20, "int8")
        print(np.asarray(sw.softmax(x))[-1, -1] * 4096)
    """
    assert run_program(PREAMBLE + program) == "1.0"


def test_memory_is_flat_over_100000_calls_of_changing_shape(run_program):
    program = """
        scores = np.random.default_rng(0).standard_normal((61, 7, 43), np.float32)
        labels = np.ones((7, 3), np.int64)

        def with_tape(x):
            sw.ctc_loss(sw.log_softmax(sw.tensor(x, requires_grad=True)), labels[: x.shape[1]]).backward()

        def refused(x):
            try:
                sw.softmax(x, axis=3)
            except sw.ValueError:
                pass

        calls = [
            with_tape,
            refused,
            lambda x: sw.logsumexp(x, 0).numpy(),
            lambda x: np.from_dlpack(sw.cast(x, "float16")),
            lambda x: sw.overlap_add(sw.frame(x, 2, 1), 1),
            lambda x: sw.split(sw.concat([x, x]), 2),
            lambda x: sw.Ragged.from_padded(x, [1] * len(x)).to_padded(),
            lambda x: sw.ctc_loss_and_grad(x, labels[: x.shape[1]]),
            lambda x: sw.ctc_align(x, labels[: x.shape[1]]).spans(0),
            sw.ctc_greedy_decode,
            lambda x: sw.ctc_beam_decode(x[:9], beam_width=3, n_best=2),
        ]

        def run(steps):
            for i in steps:  # the periods are coprime, so no call meets a shape twice
                calls[i % len(calls)](scores[: 1 + i % 61, : 1 + i % 7, : 3 + i % 41])

        run(range(10_000))
        before = bytes_of("resident")
        run(range(10_000, 110_000))
        print(bytes_of("resident") - before)
    """
    # One kind of call that lost 100 bytes each time would exceed this.
    assert int(run_program(PREAMBLE + program)) < 2**20
