"""What the docs show is in the record, and the record holds but for the breaks that CHANGELOG.md explains."""

import shutil

import pytest

from record import READERS, ROOT, review

STUB = "python/sternway/_core.pyi"
# A file, a piece of it, what replaces that, and the documented name that this breaks, if any.
CHANGES = {
    "cpp": [
        ("include/sternway/ops.h", "Tensor softmax(", "Tensor soft_max(", "softmax"),
        ("include/sternway/options.h", "none, sum, mean", "none, sum, other, mean", "Reduction::mean"),
        ("include/sternway/options.h", "from_logits = true", "from_logits = false", "CtcOptions.from_logits"),
        ("include/sternway/tensor.h", "double item() const", "double item()", "Tensor::item"),
        ("include/sternway/dims.h", "Dims contiguous_strides(", "Dims packed_strides(", None),
    ],
    "c": [
        ("compat/warpctc/ctc.h", "CTC_GPU = 1", "CTC_GPU = 2", "CTC_GPU"),
        ("compat/warpctc/rnnt.h", "RNNT_GPU = 1", "RNNT_GPU = 2", "RNNT_GPU"),
        ("include/sternway/plugin.h", "UINT64_C(0x3c0)", "UINT64_C(0x3)", "STERNWAY_FLOATING_DTYPES"),
    ],
    "python": [
        (STUB, "def set_num_threads(n: int)", "def set_num_threads(n: int, pin: bool)", "set_num_threads"),
        (STUB, "def synchronize(device: Any)", "def synchronize(device: Any, spin: bool = False)", None),
        (
            STUB,
            "padding_value: float = 0",
            "padding_value: int = 1",
            "Ragged.to_padded",
        ),
    ],
}


@pytest.mark.parametrize("language", READERS)
def test_the_record_holds_and_is_complete(language):
    problems = review(ROOT, language)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("language", CHANGES)
def test_a_break_passes_only_when_the_newest_release_explains_it(language, tmp_path):
    for folder in ("compat", "docs", "include", "python/sternway", "tests/api"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for path, old, new, _ in CHANGES[language]:
        text = (tmp_path / path).read_text()
        assert old in text
        (tmp_path / path).write_text(text.replace(old, new, 1))
    names = [name for *_, name in CHANGES[language] if name]
    notes = "".join(f"- `{name}` has changed.\n" for name in names)

    changelog = tmp_path / "CHANGELOG.md"
    changelog.write_text(f"## 2.0\n### Fixes\n{notes}## 1.0\n### Breaking changes\n{notes}")
    problems = "\n".join(review(tmp_path, language, update=True))
    assert [name for name in names if name.split(".")[-1] not in problems] == []

    changelog.write_text(f"## 2.0\n### Breaking changes\n{notes}")
    assert review(tmp_path, language) == []
