"""Every recorded name is still there, unchanged, and every public name is recorded."""

import shutil

import pytest

from record import FOLDER, READERS, ROOT, differences, extend, recorded


@pytest.mark.parametrize("language", READERS)
def test_the_public_names_are_those_of_the_record(language):
    found = differences(FOLDER / f"{language}.txt", READERS[language](ROOT))
    assert not found, "\n".join(found)


# A file, a piece of it, what replaces that, and part of the recorded line that must then be missed.
BREAKS = {
    "cpp": [
        ("include/sternway/ops.h", "Tensor softmax(", "Tensor soft_max(", "softmax(const Tensor &"),
        ("include/sternway/ops.h", "Tensor& x, int axis = -1", "Tensor& x, int axis = 0", "log_softmax("),
        ("include/sternway/options.h", "none, sum, mean", "none, mean, sum", "Reduction::sum = 1"),
        ("include/sternway/options.h", "  Dims axis{};", "  int first;\n  Dims axis{};", "is Dims axis"),
        ("include/sternway/options.h", "from_logits = true", "from_logits = false", "from_logits = true"),
        ("include/sternway/tensor.h", "double item() const", "double item()", "Tensor::item()"),
        ("include/sternway/profile.h", " public:", " private:", "Profile::times()"),
        (
            "include/sternway/executor.h",
            " public:",
            " public:\n  virtual int f() = 0;",
            "Executor: class",
        ),
    ],
    "c": [
        ("compat/warpctc/ctc.h", "CTC_GPU = 1", "CTC_GPU = 2", "CTC_GPU = 1"),
        ("compat/warpctc/ctc.h", "unsigned int num_threads", "long num_threads", "num_threads"),
        ("compat/warpctc/ctc.h", "float* costs", "double* costs", "compute_ctc_loss("),
        ("include/sternway/plugin.h", "STERNWAY_MAX_RANK 8", "STERNWAY_MAX_RANK 9", "STERNWAY_MAX_RANK"),
    ],
    "python": [
        ("python/sternway/__init__.py", '    "zeros",\n', "", "sternway.zeros("),
        ("python/sternway/_core.pyi", "def detach(", "def detached(", "sternway.Ragged.detach("),
        ("python/sternway/_core.pyi", "padding_value: float = 0", "padding_value: float = 1", "to_padded("),
        ("python/sternway/_registry.py", "    op: str\n", "    key: str\n    op: str\n", "field 00 is op"),
    ],
}


@pytest.mark.parametrize("language", BREAKS)
def test_a_break_is_caught_and_cannot_be_recorded_away(language, tmp_path):
    for folder in ("compat", "include", "python/sternway"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name, old, new, _ in BREAKS[language]:
        text = (tmp_path / name).read_text()
        assert old in text
        (tmp_path / name).write_text(text.replace(old, new))
    record = tmp_path / "record.txt"
    shutil.copy(FOLDER / f"{language}.txt", record)
    current = READERS[language](tmp_path)
    assert any(line.startswith("not recorded") for line in differences(record, current))

    extend(record, current)
    assert current <= recorded(record)
    missed = "\n".join(differences(record, current))
    assert [line for *_, line in BREAKS[language] if line not in missed] == []
