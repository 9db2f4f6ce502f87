"""Living in someone's process: the GIL, threads, fork, import and exit."""

import ctypes
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sternway as sw
from numpy_reference import assert_equal, random


def lets_another_thread_run(call, attempts):
    """With switching turned off, another thread runs only if `call` gives up the GIL."""
    call()
    gate, ran = threading.Lock(), []
    gate.acquire()
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.release()
        for _ in range(attempts):
            call()
            if ran:
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (sw.softmax, [random(256, 1024)]),
        (sw.frame, [random(2000), 1000, 1]),
        (sw.ctc_loss, [random(1000, 1, 3), np.array([[1, 2] * 200])]),
    ],
    ids=["large input", "large result", "large lattice"],
)
def test_a_long_call_releases_the_gil(function, arguments):
    assert lets_another_thread_run(lambda: function(*arguments), 5_000)


def test_a_short_call_keeps_the_gil():
    x = random(4, 8)
    assert not lets_another_thread_run(lambda: sw.softmax(x), 20_000)


# Left alone, each of these calls would outlast the fixture's limit.
ENDLESS_CALLS = {
    "ctc_loss": "sw.ctc_loss(repeated(10**7, 2, 3), np.tile([1, 2], (2, 10**5)))",
    "ctc_loss_and_grad": "sw.ctc_loss_and_grad(repeated(10**6, 1, 3), np.tile([1, 2], (1, 10**5)))",
    "logsumexp of rows": "sw.logsumexp(repeated(10**4, 10**9), 1)",
    "logsumexp of columns": "sw.logsumexp(repeated(10**9, 10**4), 0)",
    "logsumexp of all": "sw.logsumexp(repeated(10**6, 10**6))",
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ENDLESS_CALLS)
def test_ctrl_c_ends_a_long_call(run_program, name, threads):
    program = f"""
        import os, signal, threading
        import numpy as np
        import sternway as sw

        def repeated(*shape):
            return np.broadcast_to(np.float32(-1), shape)

        sw.set_num_threads({threads})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            {ENDLESS_CALLS[name]}
        except KeyboardInterrupt:
            print(sw.softmax(np.zeros((512, 512))).numpy().sum())
    """
    assert run_program(program) == "512.0"


def test_threads_call_at_once():
    inputs = [random(64, 1024, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(sw.softmax, inputs), strict=True):
            assert_equal(result, sw.softmax(x))


def test_a_consumer_may_let_go_on_a_thread_without_the_gil():
    source = random(3)
    alive = weakref.ref(source)
    capsule = sw.tensor(source).__dlpack__(max_version=(1, 0))
    del source

    # Take the capsule as a consumer in C would. ctypes drops the GIL around the deleter, its third word.
    used = b"used_dltensor_versioned"
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), used)
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)((ctypes.c_void_p * 3).from_address(managed)[2])
    del capsule
    assert alive() is not None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(deleter, managed).result()
    sw.empty(1)  # at the latest, the next call releases it
    assert alive() is None


@pytest.mark.usefixtures("restores_threads")
def test_the_thread_count_can_be_set():
    sw.set_num_threads(3)
    assert sw.get_num_threads() == 3


def test_emptying_the_cache_spares_live_tensors():
    kept = sw.assign(np.arange(1000))
    sw.assign(np.arange(1000))
    sw.empty_cache()
    assert kept.tolist() == list(range(1000))


def test_a_forked_child_has_threads_of_its_own(run_program):
    program = """
        import os, warnings
        import numpy as np
        import sternway as sw

        warnings.simplefilter("ignore", DeprecationWarning)  # Python objects to any fork with threads
        sw.set_num_threads(2)
        x = np.linspace(0, 1, 1 << 20).reshape(1024, 1024)
        expected = sw.softmax(x)
        if os.fork() == 0:
            os._exit(7 if np.array_equal(sw.softmax(x), expected) else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_program(program) == "7"


def test_exit_is_clean_with_live_tensors_and_busy_daemon_threads(run_program):
    program = """
        import threading
        import numpy as np
        import sternway as sw

        x = np.ones((256, 1024))
        cycle = [sw.tensor(sw.tensor(x).numpy()), sw.tensor(x).__dlpack__()]
        cycle.append(cycle)
        started = threading.Barrier(3)

        def work():
            sw._core._hosted("cpu", 0, None).__enter__()
            started.wait()
            while True:
                sw.softmax(x, out=x)

        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    assert run_program(program) == ""


@pytest.mark.parametrize(
    "call",
    [
        "sw.ctc_greedy_decode(np.zeros((100_000, 1, 4)), progress=stay)",
        "with sw._core._hosted('cpu', 0, stay): sw.empty(8)",
        "sw.softmax(Lazy())",
        "sw.concat([Lazy(), Lazy()])",
        "sw.zeros([Lazy()])",
        "np.set_printoptions(formatter={'float': stay}); repr(sw.zeros(2))",
        "sw.tensor(np.frombuffer(Owner(8)))",
    ],
    ids=["progress", "allocator", "DLPack", "list", "index", "repr", "owner"],
)
def test_exit_is_clean_while_a_daemon_thread_is_in_a_callback(run_program, call):
    program = f"""
        import sys, threading, time
        import numpy as np
        import sternway as sw

        inside = threading.Event()

        def stay(*arguments, **options):
            inside.set()
            while True:
                pass

        class Lazy:
            __dlpack__ = __index__ = stay
            __dlpack_device__ = lambda self: (1, 0)

        class Owner(bytearray):
            __del__ = stay

        class Last:
            def __del__(self, sleep=time.sleep, zeros=sw.zeros):
                sleep(0.1)  # Python ends the other thread once it asks for the GIL
                print(zeros(3).shape)

        def work():
            {call}

        sys.modules["last"] = Last()
        threading.Thread(target=work, daemon=True).start()
        inside.wait()
    """
    assert run_program(program) == "(3,)"


def test_import_loads_no_framework(run_program):
    program = """
        import sys
        import sternway as sw
        sw.softmax([1.0])
        print({"torch", "jax", "paddle", "cupy", "ml_dtypes"} & set(sys.modules))
    """
    assert run_program(program) == "set()"


def test_environment_variables(run_program, monkeypatch):
    monkeypatch.setenv("STERNWAY_NUM_THREADS", "5")
    plainest = "neon" if sw.instruction_set() == "neon" else "baseline"
    monkeypatch.setenv("STERNWAY_ISA", plainest)
    program = "import sternway as sw; print(sw.get_num_threads(), sw.instruction_set())"
    assert run_program(program) == f"5 {plainest}"
