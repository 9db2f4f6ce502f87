"""Functions that are derived from the definitions, and operators from another library."""

import inspect
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sternway as sw
from sternway import _core

X = np.arange(6.0).reshape(2, 3)


def test_any_operator_is_called_by_name():
    x = sw.tensor(X, requires_grad=True)
    total = sw.call("add", x, b=x)
    total.backward()
    assert (total.tolist(), x.grad.tolist()) == ((2 * X).tolist(), [[2] * 3] * 2)
    assert [piece.tolist() for piece in sw.call("split", X, [1, -1], axis=-1)] == [
        [[0], [3]],
        [[1, 2], [4, 5]],
    ]
    assert sw.call("assign", None) is None
    with pytest.raises(sw.ValueError, match="no operator named 'softmin'"):
        sw.call("softmin", X)


def test_a_derived_function_is_an_ordinary_one():
    assert str(inspect.signature(sw.softmax)) == "(x, axis=-1, *, safe=False, out=None)"
    assert pickle.loads(pickle.dumps(sw.softmax)) is sw.softmax
    keyword = "".join(["ax", "is"])  # not interned
    np.testing.assert_allclose(sw.logsumexp(X, **{keyword: 0}).numpy(), np.logaddexp(*X))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X, 0, True), {}, "at most 2 positional"),
        ((X, 0), {"axis": 0}, "multiple values for argument 'axis'"),
        ((X,), {"dim": 0}, "unexpected keyword argument 'dim'"),
        ((), {"axis": 0}, "required argument 'x'"),
    ],
)
def test_a_call_that_misses_the_signature_is_pythons_own_error(arguments, keywords, message):
    with pytest.raises(TypeError, match=message) as caught:
        sw.softmax(*arguments, **keywords)
    assert not isinstance(caught.value, sw.Error)


def test_an_outside_operator_joins_the_package(tmp_path, run_program):
    source = Path(__file__).parents[2] / "examples/operator/scale.cpp"
    subprocess.run(["c++", source, *sw.compiler_flags(), "-o", tmp_path / "libscale.so"], check=True)
    run_program(f"""
        import os
        import numpy as np
        import pytest
        import sternway as sw

        os.chdir({str(tmp_path)!r})
        assert sw.load_operators("libscale.so") == sw.load_operators("./libscale.so") == ["scale"]
        assert sw.operators()[-1].attributes == ["factor", "shift"]
        x = sw.tensor(np.float32([1, 2]), requires_grad=True)
        y = sw.concat([sw.call("scale", x, 2.5, shift=1), x])
        y.backward()
        assert (y.tolist(), x.grad.tolist()) == ([3.5, 6, 1, 2], [3.5, 3.5])

        memory = np.float32([1, 2, 3])
        sw.call("scale", memory[:2], factor=10, out=memory[1:])
        assert memory.tolist() == [1, 10, 20]
        with pytest.raises(sw.ValueError, match="scale: x has shape"):
            sw.call("scale", memory[None], 1)
        with pytest.raises(sw.TypeError, match="scale: factor is 'a'"):
            sw.call("scale", x, "a")
    """)


def test_a_file_without_operators_is_refused(tmp_path):
    with pytest.raises(sw.PluginError, match=r"absent\.so"):
        sw.load_operators(tmp_path / "absent.so")
    with pytest.raises(sw.InvalidPluginError, match="no function sternway_register_operators"):
        sw.load_operators(_core.__file__)


def test_the_module_exports_only_functions_of_the_library():
    """Data, or a function of CUDA's, could be shared with another copy in the process."""
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", _core.__file__], text=True)
    symbols = [line.split()[1:] for line in listing.splitlines()]
    others = {name.split("@")[0] for kind, name in symbols if kind not in "TW" or "8sternway" not in name}
    assert others <= {"PyInit__core", "STERNWAY_PYTHON"}
