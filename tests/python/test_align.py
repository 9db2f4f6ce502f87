"""`ctc_align` against path enumeration and a plain float64 Viterbi search."""

import itertools
import os
import platform
import threading

import numpy as np
import pytest

import sternway as sw
from align_reference import best_by_enumeration, collapse, path_score, viterbi, with_wildcard_class
from hour_of_speech import PLANTED_HOUR
from numpy_reference import FLOATING


def random_case(seed, frames, labels, classes=6, wildcards=0):
    """The blank is 0, and the wildcard's id is `classes`."""
    random = np.random.default_rng(seed)
    scores = random.normal(-4, 3, (frames, classes)).astype(np.float32)
    target = random.integers(1, classes, labels)
    return scores, np.insert(target, random.integers(0, labels + 1, wildcards), classes).tolist()


def speech_like_case(seed, frames, labels, errors, missing=0, wildcards=False):
    """Scores that favour a planted path, so that most of the lattice can be ruled out; 30 classes."""
    random = np.random.default_rng(seed)
    spoken_labels = random.integers(1, 30, labels + missing)
    path = np.zeros(frames, np.int64)
    path[np.sort(random.choice(frames, labels + missing, replace=False))] = spoken_labels
    path[random.choice(frames, errors)] = random.integers(0, 30, errors)
    scores = random.normal(-9, 2, (frames, 30))
    scores[np.arange(frames), path] = random.uniform(-1, 0.5, frames)
    place = random.integers(labels)
    target = np.delete(spoken_labels, slice(place, place + missing))
    return scores, (np.insert(target, range(place % 9, labels + 1, 9), 30) if wildcards else target).tolist()


def spoken(text, classes=8):
    """Confident scores for a string with a character per frame: '.' is the blank, and 'a' is class 1."""
    scores = np.full((len(text), classes), -12.0, np.float32)
    scores[np.arange(len(text)), [0 if c == "." else ord(c) - 96 for c in text]] = 0
    return scores


def check(scores, target, blank=0, penalty=1.0):
    """Aligns one sequence, checks all of the result, and returns its score."""
    wildcard = scores.shape[1]
    result = sw.ctc_align(scores[:, None], [target], blank=blank, wildcard=wildcard, wildcard_penalty=penalty)
    (path,), (score,), spans = result.paths.tolist(), result.scores.tolist(), result.spans(0)
    assert score == viterbi(scores, target, blank, penalty)
    if score == -np.inf:
        assert (path, spans) == ([-1] * len(scores), [])
        return score

    # The path does not show where among blank frames a wildcard's entry was paid, which moves a rounding.
    rounding = 1e-12 if wildcard in target else 0
    assert path_score(scores, path, blank, penalty) == pytest.approx(score, rel=rounding, abs=rounding)
    assert collapse(path, blank) == [span.token for span in spans if span.end > span.start]
    assert [span.token for span in spans] == target
    extended = with_wildcard_class(scores.astype(np.float64), blank, penalty)
    rebuilt, means, previous_end = [blank] * len(scores), [], 0
    for token, start, end, _ in spans:
        assert previous_end <= start < end or (token == wildcard and start == end == previous_end)
        rebuilt[start:end] = [token] * (end - start)
        means.append(np.exp(extended[start:end, token]).sum() / max(end - start, 1))
        previous_end = end
    assert rebuilt == path
    np.testing.assert_allclose([span.score for span in spans], means, rtol=1e-12)  # the order of a sum
    return score


def summary(result):
    batch = result.scores.shape[0]
    return result.paths.tolist(), result.scores.tolist(), [result.spans(b) for b in range(batch)]


def test_the_shared_cases(shared_cases):
    for case in shared_cases["ctc_align"]:
        log_probs, *integers = case["inputs"].values()
        integers = [np.array(values, np.int64) for values in integers]
        result = sw.ctc_align(sw.tensor(log_probs, case["dtype"]), *integers, **case["kwargs"])
        assert result.scores.tolist() == list(map(float, case["expect"]["score"])), case["id"]
        best_paths = case["expect"].get("path_one_of", [[[]]] * len(log_probs))
        for path, best in zip(result.paths.tolist(), best_paths, strict=True):
            assert path in [one + [-1] * (len(path) - len(one)) for one in best], case["id"]


@pytest.mark.parametrize("frames", range(6))
def test_every_short_target_against_enumeration(frames):
    random = np.random.default_rng(frames)
    for labels in range(4):
        for target in itertools.product((1, 2), repeat=labels):
            scores = random.integers(-3, 1, (frames, 3)).astype(np.float32)  # full of ties
            assert check(scores, list(target)) == best_by_enumeration(scores, target)


# Strips have 8, 16 or 32 positions and blocks 64 frames.
@pytest.mark.parametrize("labels", [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130])
@pytest.mark.parametrize("wildcards", [0, 5])
def test_sizes_around_a_tile(labels, wildcards):
    for frames in (1, 63, 64, 65, 128, 129, 201):
        check(*random_case(frames, frames, labels, wildcards=wildcards), penalty=0.25)


# Each of these has several windows.
@pytest.mark.parametrize(
    ("frames", "labels", "classes", "wildcards"),
    [(4096, 1500, 5, 0), (3001, 2500, 700, 0), (3500, 1400, 30, 300), (40_000, 150, 4, 3)],
)
def test_long_sequences(frames, labels, classes, wildcards):
    assert np.isfinite(check(*random_case(1, frames, labels, classes, wildcards), penalty=0.125))


@pytest.mark.parametrize("wildcards", [False, True])
@pytest.mark.parametrize(("errors", "missing"), [(0, 0), (60, 0), (10, 400)])
def test_ruling_states_out_loses_nothing(errors, missing, wildcards):
    check(*speech_like_case(errors, 3700, 2100, errors, missing, wildcards))


@pytest.mark.parametrize("offset", [0.1, -1 / 3, 1e9 / 7, -1e13 / 3])
def test_rounding_rules_out_no_best_path(offset):
    # Every frame of the best path is a peak, so only rounding parts its score from the bound on it.
    scores = spoken("a.bc.d" * 700).astype(np.float64) + offset * np.random.default_rng(0).random((4200, 1))
    result = sw.ctc_align(scores[:, None], [[1, 2, 3, 4] * 700])
    assert result.scores.item() == np.cumsum(scores.max(axis=1))[-1]


def test_a_path_that_starts_badly_and_ends_best():
    # The opening is heard twice. Taking the first is better at the time, but the second cannot pass as blank,
    # so the best path waits, hundreds of labels behind the leader, where a beam would drop it.
    scores, target = speech_like_case(0, 4000, 2100, errors=0)
    echo = scores[:900] + np.where(np.arange(30) == 0, 0, 0.5)
    echo[:, 0] = np.maximum(echo[:, 0], -0.25)
    scores[:900, 0] = np.where(scores[:900].argmax(axis=1) == 0, 0, -50)
    scores = np.concatenate([echo, scores])
    check(scores, target)
    assert sw.ctc_align(scores[:, None], [target]).spans(0)[100].start > 900


@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 0), (0, 1), (1537, 0), (0, 1537), (700, 700)])
def test_paths_along_the_edges_of_the_lattice(before, after):
    target = [1, 2, 3] * 900
    result = sw.ctc_align(spoken("." * before + "abc" * 900 + "." * after)[:, None], [target])
    assert summary(result)[:2] == ([[0] * before + target + [0] * after], [0])


def test_equal_labels_need_a_blank_between_them():
    assert check(spoken("a" * 79), [1] * 40) == -12 * 39
    assert check(spoken("a" * 78), [1] * 40) == -np.inf
    assert check(spoken("aa"), [1, 8, 1]) == -np.inf


def test_ties_give_a_best_path():
    for seed in range(20):
        scores, target = random_case(seed, 150, 40, classes=3, wildcards=seed % 3)
        check(np.round(scores / 4), target, penalty=seed % 2)
    check(np.zeros((3000, 3)), [1, 2, 2] * 700)


def test_float32_sums_would_not_do():
    scores = np.full((3, 3), -1e9, np.float32)
    scores[1] = [-1.5, -1, -2]
    assert sw.ctc_align(scores[:, None], [[1, 2]]).paths.tolist() == [[1, 1, 2]]


@pytest.mark.parametrize("mask", [-np.inf, -1e30, np.finfo(np.float32).min])
def test_masked_classes(mask):
    outcomes = set()
    for seed in range(30):
        scores, target = random_case(seed, 90, 25)
        scores[np.random.default_rng(seed).random(scores.shape) < 0.25] = mask
        outcomes.add(check(scores, target) > -1e29)
    assert outcomes == {False, True}


@pytest.mark.parametrize("dtype", FLOATING)
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("classes", [3, 77])
def test_nan_is_never_hidden(dtype, poison, classes):
    # Sequence b has it in class b, which its target mostly does not use; the last has it in its padding.
    scores = np.zeros((5, classes + 1, classes))
    scores[2, np.arange(classes), np.arange(classes)] = poison
    scores[4, classes] = poison
    targets = [[1] * 9] + [[1]] * classes
    result = sw.ctc_align(sw.tensor(scores, dtype), targets, [4] * (classes + 1))
    np.testing.assert_array_equal(result.scores.numpy(), [np.nan] * classes + [0])
    assert (result.paths.numpy()[:-1] == -1).all()
    assert result.spans(1) == []


def test_a_vocabulary_that_takes_several_steps_to_read():
    scores = np.full((2, 1, 2**19 + 3), -30, np.float32)
    scores[0, 0, 2**18], scores[1, 0, -1] = -1, -2
    assert sw.ctc_align(scores, [[-2]], wildcard=-2, wildcard_penalty=0).scores.item() == -3
    scores[0, 0, 2**18 + 1] = np.nan
    assert np.isnan(sw.ctc_align(scores, [[1]]).scores.item())


def test_a_sum_that_overflows_is_nan():
    assert np.isnan(sw.ctc_align(np.full((3, 1, 2), 1e308), [[1]]).scores.item())


@pytest.mark.parametrize("dtype", FLOATING)
def test_dtypes_are_read_exactly(dtype):
    scores, target = random_case(3, 203, 50, classes=19, wildcards=4)
    stored = sw.tensor(scores[:, None].astype(np.float64) / 3, dtype)
    result = sw.ctc_align(stored, [target], wildcard=19, wildcard_penalty=0.125)
    assert (result.paths.dtype, result.scores.dtype) == ("int64", "float64")
    assert result.scores.item() == viterbi(sw.cast(stored, "float64").numpy()[:, 0], target, penalty=0.125)


@pytest.mark.parametrize("blank", [2, 5, -1])
def test_another_blank(blank):
    scores, target = random_case(4, 70, 20, wildcards=2)
    target = [0 if token == blank % 6 else token for token in target]
    check(scores, target, blank % 6)
    results = (
        sw.ctc_align(scores[:, None], [target], blank=b, wildcard=6) for b in (blank % 6, blank % 6 - 6)
    )
    assert summary(next(results)) == summary(next(results))


def test_every_form_of_a_batch():
    sizes = [(150, 40), (0, 0), (9, 12), (70, 0), (131, 65), (0, 1)]
    cases = [random_case(seed, *size, classes=11) for seed, size in enumerate(sizes)]
    frames, labels = (list(column) for column in zip(*sizes, strict=True))
    scores, targets = np.full((6, 150, 11), np.nan, np.float32), np.full((6, 65), -7, np.int32)
    expected = [], [], []
    for b, (own_scores, target) in enumerate(cases):
        scores[b, : frames[b]], targets[b, : labels[b]] = own_scores, target
        check(own_scores, target)
        (path,), (score,), (spans,) = summary(sw.ctc_align(own_scores[:, None], [target]))
        for column, value in zip(expected, (path + [-1] * (150 - len(path)), score, spans), strict=True):
            column.append(value)

    joined = np.array([token for _, target in cases for token in target])
    ragged = sw.Ragged.from_lengths(np.concatenate([own for own, _ in cases]), frames)
    backwards = scores[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    for given, lengths, batch_first in [
        (scores, frames, True),
        (scores.transpose(1, 0, 2), np.array(frames, np.int32), False),
        (np.asfortranarray(scores), np.repeat(frames, 2)[::2], True),
        (backwards, frames, True),
        (ragged, None, False),
    ]:
        for target, target_lengths in [
            (targets, labels),
            (np.asfortranarray(targets), labels),
            (joined, labels),
            (sw.Ragged.from_lengths(joined, labels), None),
            ([target for _, target in cases], None),
        ]:
            result = sw.ctc_align(given, target, lengths, target_lengths, batch_first=batch_first)
            assert summary(result) == expected
    assert result.spans(-2) == expected[2][4]


def test_an_empty_batch():
    result = sw.ctc_align(np.zeros((4, 0, 3)), np.zeros((0, 2), np.int64))
    assert (result.paths.shape, result.scores.shape) == ((0, 4), (0,))


def test_thread_counts_agree(restores_threads):
    random = np.random.default_rng(5)
    scores = random.normal(size=(3000, 9, 8)).astype(np.float32)
    arguments = scores, random.integers(1, 8, (9, 2000)), *random.integers(0, [[3000], [2000]], (2, 9))
    results = []
    for threads in (1, 2, 5, 16):
        sw.set_num_threads(threads)
        results.append(summary(sw.ctc_align(*arguments)))
    assert all(result == results[0] for result in results)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other machines have one instruction set")
def test_instruction_sets_agree(run_program, monkeypatch):
    program = """
        import hashlib, numpy as np, sternway as sw
        random = np.random.default_rng(0)
        for dtype in ("float16", "bfloat16", "float32", "float64"):
            scores = random.integers(-9, 0, (3300, 3, 90)) / 4
            targets = random.integers(1, [[90], [91], [4]], (3, 2000))
            scores[np.arange(2000) * 3 // 2, 0, targets[0]] = scores[2::3, 0, 0] = -0.25
            scores = sw.tensor(scores, dtype)
            result = sw.ctc_align(scores, targets, [3300, 3001, 99], [2000, 1900, 33], wildcard=90,
                                  wildcard_penalty=0.0625)
            text = str([result.paths.tolist(), result.scores.tolist(), result.spans(1)])
            print(hashlib.sha256(text.encode()).hexdigest())
    """
    expected = run_program(program)
    # The 16-lane text on AVX2 is built only along with the C++ tests.
    probe = "import sternway as sw\ntry: print(sw.instruction_set())\nexcept sw.ValueError: pass"
    for name in ("baseline", "avx2", "avx512_shim"):
        monkeypatch.setenv("STERNWAY_ISA", name)
        if name == "baseline" or run_program(probe) == name:
            assert run_program(program) == expected, name


@pytest.mark.parametrize(
    ("text", "target", "spans"),
    [
        ("..a.b..", [8, 1, 8, 2, 8], [(0, 0), (2, 3), (3, 3), (4, 5), (5, 5)]),
        (".cd.c..a.b.", [8, 1, 2], [(1, 5), (7, 8), (9, 10)]),
        ("ab..c.dd..", [1, 2, 8], [(0, 1), (1, 2), (4, 8)]),
        ("aa.cd.e.bb", [1, 8, 8, 2], [(0, 2), (3, 7), (7, 7), (8, 10)]),
        (".cde.", [8], [(1, 4)]),
        ("ab", [1, 8, 2], [(0, 1), (1, 1), (1, 2)]),
        # The longer b in the gap would save two frames of the wildcard, but would need a second one.
        ("a.b.cd.bbb.cd.e", [1, 8, 2, 8, 5], [(0, 1), (1, 1), (2, 3), (4, 13), (14, 15)]),
    ],
)
def test_wildcards_absorb_what_the_target_leaves_out(text, target, spans):
    check(spoken(text), target)
    result = sw.ctc_align(spoken(text)[:, None], [target], wildcard=8)
    assert [(span.start, span.end) for span in result.spans(0)] == spans


def test_the_wildcard_cannot_look_like_padding():
    with pytest.raises(sw.ValueError, match="wildcard is -1"):
        sw.ctc_align(spoken("a.cd.b")[:, None], [[1, -1, 2]], wildcard=-1)


def test_the_price_of_a_wildcard():
    def score(**options):
        return sw.ctc_align(spoken("a.cd.e.b")[:, None], [[1, -5, 2]], wildcard=-5, **options).scores.item()

    assert score() == -(10 + 3)
    assert score(wildcard_penalty=0) == 0
    assert score(wildcard_penalty=0.5) == -(10 + 3) / 2
    assert score(wildcard_penalty=np.inf) == -3 * 12


def long_batch():
    """Several rounds of work, in sequences of unequal length."""
    scores, target = random_case(6, 40_000, 12_000)
    return np.broadcast_to(scores[:, None], (40_000, 3, 6)), [target[:10], target, target[:5000]]


@pytest.mark.parametrize("threads", [1, 3])
def test_progress_rises_to_one_on_the_calling_thread(threads, restores_threads):
    sw.set_num_threads(threads)
    calls = []
    sw.ctc_align(*long_batch(), progress=lambda fraction: calls.append((threading.get_ident(), fraction)))
    callers, fractions = zip(*calls, strict=True)
    assert set(callers) == {threading.get_ident()}
    assert len(fractions) >= 3
    assert fractions[0] > 0
    assert fractions[-1] == 1
    assert 0 < np.diff(fractions).min() <= np.diff(fractions).max() < 0.5


def test_an_exception_from_progress_ends_the_call():
    calls = []

    def give_up(fraction):
        calls.append(fraction)
        raise LookupError("enough")

    with pytest.raises(LookupError, match="enough"):
        sw.ctc_align(*long_batch(), progress=give_up)
    assert len(calls) == 1
    assert calls[0] < 1
    check(*random_case(0, 20, 5))


def test_progress_may_overwrite_the_arguments():
    scores, target = random_case(7, 50_000, 12_000, wildcards=9)
    target = np.array(target)

    def overwrite(fraction):
        if fraction > 0.3:
            scores[:], target[:] = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0], 6), 99

    result = sw.ctc_align(scores[:, None], target, wildcard=6, progress=overwrite)
    assert -1 <= result.paths.numpy().min() <= result.paths.numpy().max() <= 6


def test_ctrl_c_ends_the_call(run_program):
    # Left alone the call would outlast the fixture's limit, and the timer runs only if the GIL is free.
    program = """
        import os, signal, threading, numpy as np, sternway as sw
        signal.signal(signal.SIGINT, signal.default_int_handler)
        scores = np.broadcast_to(np.float32(-1), (1_000_000, 1, 1_000_000))
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            sw.ctc_align(scores, [1, 2])
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_program(program) == "interrupted"


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux's peak memory counter")
def test_an_hour_of_speech_in_little_memory(run_program):
    program = """
        scores = np.full((180_000, 1, 32), -9, np.float32)
        scores[np.arange(180_000), 0, path] = -0.125
        before = megabytes("VmRSS")
        result = sw.ctc_align(scores, target)
        print(megabytes("VmHWM") - before < 100, (result.paths.numpy() == path).all(), result.scores.item())
    """
    assert run_program(PLANTED_HOUR + program) == "True True -22500.0"


SCORES = np.zeros((4, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"log_probs": SCORES[0]}, ValueError, r"log_probs has shape \[2, 3\], but must be \[T, B, V\]"),
        ({"log_probs": SCORES.astype(np.int32)}, TypeError, "log_probs has dtype int32"),
        ({"log_probs": sw.empty((4, 2, 3), device="meta")}, ValueError, "log_probs is on meta"),
        ({"log_probs": sw.SelectedRows([0, 1, 2, 3], SCORES, 9)}, TypeError, "must be dense or ragged"),
        ({"log_probs": SCORES[:, :, :0]}, ValueError, "blank is 0, but log_probs has 0 classes"),
        ({"targets": None}, TypeError, "targets is None"),
        ({"targets": np.ones((2, 1))}, TypeError, "targets has dtype float64"),
        ({"targets": [[1], [3]]}, ValueError, r"targets\[1\]\[0\] is 3, but log_probs has 3 classes"),
        ({"targets": [[1], [4]], "wildcard": 3}, ValueError, r"targets\[1\]\[0\] is 4"),
        ({"targets": [[1], [0]]}, ValueError, r"targets\[1\]\[0\] is 0, which is the blank"),
        ({"input_lengths": [4, 5]}, ValueError, r"input_lengths\[1\] is 5"),
        ({"target_lengths": [1, -1]}, ValueError, r"target_lengths\[1\] is -1"),
        ({"blank": 3}, ValueError, "blank is 3"),
        ({"wildcard": 2}, ValueError, r"wildcard is 2, .* must be outside \[0, 3\)"),
        ({"wildcard_penalty": -1}, ValueError, "wildcard_penalty is -1, but must be at least 0"),
        ({"wildcard_penalty": np.nan}, ValueError, "wildcard_penalty is nan"),
        ({"progress": 5}, TypeError, "progress is 5"),
    ],
)
def test_errors(changes, kind, message):
    with pytest.raises(kind, match=f"^ctc_align: .*{message}") as caught:
        sw.ctc_align(**{"log_probs": SCORES, "targets": [[1], [2]], **changes})
    assert isinstance(caught.value, sw.Error)


@pytest.mark.parametrize("sequence", [2, -3])
def test_spans_of_a_sequence_outside_the_batch(sequence):
    with pytest.raises(sw.ValueError, match=f"sequence is {sequence}, but the batch has 2"):
        sw.ctc_align(SCORES, [[1], [2]]).spans(sequence)
