"""NgramModel against the back-off rule and against KenLM, and on files that are odd or damaged."""

import bz2
import gzip
import lzma
import math
import pickle
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sternway as sw
from language_reference import Model

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/fuzz/models"
CATS = (SAMPLES / "cats.arpa").read_text()
BINARY_SAMPLES = sorted(path.name for path in SAMPLES.glob("*.bin"))
SENTENCES = ["a cat", "a cat act", "a cab", "cat dog a", "", "act act cab"]
# Words can be numbers, and their hash takes eight bytes at a time.
WORDS = ["-1.5", "0", "é", "猫", "#", "eightish", "seventeen-letters", *(f"w{i}" for i in range(60))]


@pytest.fixture
def kenlm():
    return pytest.importorskip("kenlm")


@pytest.fixture
def build_binary(tmp_path):
    program = ROOT / "build/kenlm/build_binary"
    if not program.exists():
        pytest.skip(f"there is no {program}; `make test` builds it")

    def build(arpa, *arguments):
        binary = tmp_path / "model.bin"
        subprocess.run([program, "-S", "8M", *arguments, arpa, binary], check=True, capture_output=True)
        return binary

    return build


@pytest.fixture
def load(tmp_path):
    def write_and_load(contents):
        path = tmp_path / "model"
        path.unlink(missing_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return sw.NgramModel(path)

    return write_and_load


def sentences_for(model, count=150):
    """Random words, each list around an n-gram of the model, so that every order matches."""
    random = np.random.default_rng(0)
    ngrams = list(model.entries)
    for index in random.integers(len(ngrams), size=count):
        before, after = (map(str, random.choice([*WORDS, "unheard"], random.integers(3))) for _ in range(2))
        yield [*before, *ngrams[index], *after]


def without_suffixes(model):
    """As SRILM prunes: some n-grams go, though longer ones end in them."""
    contexts = {ngram[:-1] for ngram in model.entries}
    kept = [ngram for i, ngram in enumerate(model.entries) if len(ngram) == 1 or ngram in contexts or i % 4]
    return Model({ngram: model.entries[ngram] for ngram in kept})


def assert_equals_kenlm(path, kenlm, model):
    ours, theirs = sw.NgramModel(path), kenlm.Model(str(path))
    assert ours.order == theirs.order
    for words in sentences_for(model):
        sentence = " ".join(words)
        assert [word in ours for word in words] == [word in theirs for word in words]
        for bos, eos in [(True, True), (False, False)]:
            assert ours.score(sentence, bos, eos) == pytest.approx(theirs.score(sentence, bos, eos), abs=1e-5)
    return ours, theirs


@pytest.mark.parametrize("order", [1, 2, 3, 9])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_scores_follow_the_back_off_rule(load, order, has_gaps):
    model = Model.random(WORDS, order, seed=order, unknown=order != 3)
    if has_gaps:  # both contexts and suffixes
        model = Model({k: v for i, (k, v) in enumerate(model.entries.items()) if len(k) == 1 or i % 3})
    ours = load(model.arpa())
    assert ours.order == order
    assert sorted(ours.words()) == sorted({*model.words, "<unk>"})
    for words in sentences_for(model):
        for bos, eos in [(True, True), (True, False), (False, True)]:
            # The sum is in float32.
            assert ours.score(" ".join(words), bos, eos) == pytest.approx(
                model.score(words, bos, eos), rel=1e-6
            )


@pytest.mark.parametrize("order", [2, 5])
def test_arpa_scores_equal_those_of_kenlm(kenlm, tmp_path, order):
    model = Model.random(WORDS, order, seed=1, sentences=3000)  # enough for the tables to grow
    ours, theirs = assert_equals_kenlm(model.write(tmp_path / "model.arpa"), kenlm, model)
    for words in sentences_for(model):
        assert ours.word_scores(" ".join(words)) == list(theirs.full_scores(" ".join(words)))


@pytest.mark.parametrize(
    "kind",
    [
        "probing",
        "-p 1.37 probing",
        "-v probing",
        "trie",
        "-v trie",
        "-q 8 trie",
        "-q 5 -b 11 trie",
        "-a 255 trie",
        "-a 3 trie",
        "-q 10 -b 4 -a 22 trie",
    ],
)
@pytest.mark.parametrize(("order", "unknown"), [(2, True), (3, False), (6, True)])
def test_binary_scores_equal_those_of_kenlm(kenlm, build_binary, tmp_path, kind, order, unknown):
    # Without <unk> there are 64 words, and with it one more, which takes another bit.
    model = without_suffixes(Model.random(WORDS[:62], order, seed=2, sentences=300, unknown=unknown))
    binary = build_binary(model.write(tmp_path / "model.arpa"), *kind.split())
    ours, _ = assert_equals_kenlm(binary, kenlm, model)
    assert set(ours.words()) == (set() if "-v" in kind else {*model.words, "<unk>"})


def test_rest_costs_do_not_change_scores(kenlm, build_binary, tmp_path):
    model = Model.random(WORDS, 3, seed=3)
    lower = [Model({k: (p, 0) for k, (p, _) in model.entries.items() if len(k) <= n}) for n in (1, 2)]
    paths = " ".join(str(each.write(tmp_path / f"{each.order}.arpa")) for each in lower)
    assert_equals_kenlm(build_binary(model.write(tmp_path / "3.arpa"), "-r", paths), kenlm, model)


def test_a_model_without_its_words_decodes_once_they_are_given(build_binary):
    model = sw.NgramModel(build_binary(SAMPLES / "cats.arpa", "-v"))
    labels = ["", " ", "a", "c", "t"]
    with pytest.raises(sw.ValueError, match="without its words"):
        sw.CtcDecoder(labels, model)
    scores = np.random.default_rng(0).normal(size=(20, 5))
    whole = sw.CtcDecoder(labels, SAMPLES / "cats.arpa").decode(scores)
    assert sw.CtcDecoder(labels, model, known_words=["a", "cat", "cab", "act"]).decode(scores) == whole


def test_known_answers():
    if not (folder := ROOT.parent / "shared/arpa").is_dir():
        pytest.skip("there is no folder ../shared")
    for name in ("kenlm_test.arpa", "kenlm_test_nounk.arpa"):
        scores = sw.NgramModel(folder / name).word_scores("looking on a little", eos=False)
        expected = [-0.484652, -0.348837, -0.0155266, -0.00306122]
        assert [score for score, _, _ in scores] == pytest.approx(expected, abs=1e-6)


VARIATIONS = {
    "preamble": lambda text: "Made by a toolkit\nIt starts at \\data\\\n\nngram 1=nr\n" + text,
    "comments": lambda text: "# a note\n" + text.replace("\n\n", "\n# another\n") + "# the end\n",
    "spaces": lambda text: text.replace("\t", "  "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "padded": lambda text: text.replace("\n", " \n ").replace("=", " =   "),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: "\ufeff" + text,
    "no blank lines or last newline": lambda text: text.replace("\n\n", "\n").rstrip(),
    "capital UNK": lambda text: text.replace("<unk>", "<UNK>"),
    "exponents": lambda text: text.replace("-0.25", "-2.5E-01").replace("\tact\n", "\tact\t+1e-60\n"),
    "infinite start": lambda text: text.replace("-99", "-inf"),
    "back-off at the top": lambda text: text.replace("<s> a cat act", "<s> a cat act\t-1"),
    "repeated line": lambda text: text.replace("2=7", "2=8").replace("-1\t<s> cat\n", "-1\t<s> cat\n" * 2),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in parts": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_variations_of_arpa_mean_the_same(load, name):
    varied, clean = load(VARIATIONS[name](CATS)), load(CATS)
    assert list(map(varied.word_scores, SENTENCES)) == list(map(clean.word_scores, SENTENCES))


def test_odd_models(load):
    assert load(CATS.replace("-1.75\tact", "0.002\tact")).score("act", False, False) == 0
    assert load(CATS.replace("\tcab\t-0.125", "\tcab\t-inf")).score("cab a", False, False) == -math.inf
    no_markers = load("\\data\\\nngram 1=1\nngram 2=0\n\\1-grams:\n-1 a\n\\end\\")
    assert (no_markers.order, no_markers.score("a a", eos=False), no_markers.score("b", eos=False)) == (
        2,
        -2,
        -100,
    )
    assert sw.CtcDecoder(["", " ", "a"], no_markers, beta=0).decode(np.zeros((0, 3)))[0].score == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2=7", "2=6", "line 23: the header counts 6 2-grams, but there are more"),
        ("2=7", "2=8", "line 25: the header counts 8 2-grams, but there are 7"),
        ("2=7", f"2={2**63}", f"line 25: the header counts {2**63} 2-grams"),
        ("1=7", "1=4000000000", "line 16: the header counts 4000000000 1-grams"),
        ("2=7", "2=-7", "line 3: expected 'ngram 2=COUNT'"),
        ("ngram 3=4\n", "", "line 4: expected 'ngram 3=COUNT'"),
        ("ngram 4=2\n", "", r"line 30: expected \\end\\, but found '\\4-grams:'"),
        ("-1.25", "-1,25", "line 12: expected a log10 probability, 1 word and"),
        ("-1.25", "nan", "line 12: expected a log10 probability"),
        ("-1.25", "1.25", "line 12: the log10 probability is 1.25"),
        ("cab\t-0.125", "cab\tinf", "line 13: expected"),
        ("-1\t<s> cat", "-1\tcat", "line 18: expected a log10 probability, 2 words"),
        ("-1\t<s> cat", "-1\t<s> cat a -1", "line 18: expected"),
        ("-1\t<s> cat", "-1\t<s> dog", "line 18: the word 'dog' is not among the 1-grams"),
        ("-1\t<s> cat", "-1\t<s> a", "line 18: this 2-gram was listed before"),
        ("\tact\n", "\tcat\n", "line 14: this 1-gram was listed before"),
        ("\tact\n", "\ta\0t\n", "line 14: .* NUL"),
        pytest.param("\tact\n", "\t" + "a" * 300_000, "line 14: the line has over", id="long line"),
        ("\\end\\\n", "", "line 34: .* truncated"),
        ("\\end\\\n", "\\end\\\n\\data\\", r"line 36: .* follows \\end"),
    ],
)
def test_damaged_text_is_refused_with_its_line(load, old, new, message):
    with pytest.raises(sw.ValueError, match=f"^NgramModel: .*model, {message}"):
        load(CATS.replace(old, new, 1))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"the cat sat\n" * 20_000, "line 1: .* neither ARPA"),
        (b"RIFF\0\0\0\0WAVE", "neither ARPA"),
        ("iARPA\n" + CATS, "IRSTLM"),
        (b"blmt 3 7 7 4\n", "IRSTLM"),
        (CATS.encode("utf-16"), "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (gzip.compress(CATS.encode())[:-5], "truncated or damaged"),
        (gzip.compress(CATS.encode())[:-8] + bytes(8), "truncated or damaged"),
        (b"\xfd7zXZ\0" + bytes(40), "truncated or damaged"),
        (gzip.compress((SAMPLES / "trie.bin").read_bytes()), "must be mapped"),
        (b"mmap lm http://kheafield.com/code incomplete\n" + bytes(200), "did not finish"),
        ((SAMPLES / "trie.bin").read_bytes().replace(b"version 5", b"version 4"), "version 5"),
    ],
    ids=lambda value: re.sub(r"\W+", " ", value[:20]) if isinstance(value, str) else "",
)
def test_foreign_files_are_refused(load, contents, message):
    with pytest.raises(sw.ValueError, match=message):
        load(contents)


def test_files_that_cannot_be_opened(tmp_path):
    with pytest.raises(FileNotFoundError):
        sw.NgramModel(tmp_path / "none.arpa")
    with pytest.raises(IsADirectoryError):
        sw.NgramModel(tmp_path)


@pytest.mark.parametrize("name", ["cats.arpa", *BINARY_SAMPLES])
def test_every_truncation_is_refused(load, name):
    contents = (SAMPLES / name).read_bytes().removesuffix(b"\n")
    for size in range(len(contents)):
        with pytest.raises(sw.ValueError, match=r"^NgramModel: "):
            load(contents[:size])


@pytest.mark.parametrize("name", BINARY_SAMPLES)
def test_binary_counts_are_not_trusted(load, name):
    contents = (SAMPLES / name).read_bytes()
    for place in range(108, 140, 8):
        for count in (1000, 2**40, 2**64 - 1):
            with pytest.raises(sw.ValueError, match="damaged"):
                load(contents[:place] + struct.pack("<Q", count) + contents[place + 8 :])


def test_a_mapped_file_may_be_deleted_but_not_overwritten(tmp_path):
    paths = [shutil.copy(SAMPLES / "probing.bin", tmp_path / name) for name in ("deleted", "overwritten")]
    deleted, overwritten = map(sw.NgramModel, paths)
    decoder = sw.CtcDecoder(["", " ", "a"], overwritten)
    stream, scores = decoder.stream(), np.zeros((3, 3))
    paths[0].unlink()
    paths[1].write_bytes(b"")
    assert deleted.score("a cat") == -0.4375
    for use in (
        overwritten.words,
        lambda: decoder.decode(scores),
        lambda: stream.push(scores),
        stream.finish,
    ):
        with pytest.raises(sw.ValueError, match="overwritten since"):
            use()


def test_a_pickle_holds_the_path(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    stored = pickle.dumps(sw.NgramModel("trie.bin"))
    monkeypatch.chdir(ROOT)
    assert pickle.loads(stored).score("a cat") == -0.4375
