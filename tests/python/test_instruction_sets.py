"""The shim that stands in for AVX-512 on other processors computes what AVX-512 does."""

import pytest

import sternway as sw

DIGESTS = """
    import hashlib
    import numpy as np
    import sternway as sw

    random = np.random.default_rng(0)
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        for classes in (3, 16, 37, 1000):
            x = sw.cast(random.standard_normal((50, 3, classes)) * 20, dtype)
            results = [
                *sw.ctc_loss_and_grad(x, random.integers(1, classes, (3, 20))),
                *(op(x, axis) for op in (sw.softmax, sw.log_softmax, sw.logsumexp) for axis in (0, 2)),
                *(sw.cast(x, other) for other in ("float16", "bfloat16", "int8", "int64")),
                sw.overlap_add(x, 2),
            ]
            for result in results:
                print(dtype, classes, hashlib.sha256(str(result.tolist()).encode()).hexdigest())
"""


@pytest.mark.skipif(sw.instruction_set() != "avx512", reason="needs that instruction set")
def test_the_shim_gives_the_bits_of_avx512(run_program, monkeypatch):
    expected = run_program(DIGESTS)
    monkeypatch.setenv("STERNWAY_ISA", "avx512_shim")
    probe = "import sternway as sw\ntry: print(sw.instruction_set())\nexcept sw.ValueError: pass"
    if run_program(probe) != "avx512_shim":
        pytest.skip("that instruction set is built only along with the C++ tests")
    assert run_program(DIGESTS).splitlines() == expected.splitlines()
