"""The greedy and beam decoders, against enumeration and a plain prefix search."""

import math
import os

import numpy as np
import pytest

import sternway as sw
from decode_reference import by_enumeration, collapse, prefix_search
from hour_of_speech import PLANTED_HOUR
from numpy_reference import FLOATING

DECODERS = [sw.ctc_greedy_decode, sw.ctc_beam_decode]
WIDEST = 65_536


def close(score):
    """Both sides work in float64, and round a few times per frame."""
    return pytest.approx(score, rel=1e-12, abs=1e-12)


def noise(seed, *shape, spread=1.0):
    return sw.log_softmax(np.random.default_rng(seed).standard_normal(shape) * spread).numpy()


def whole_beam(scores, width, **options):
    return sw.ctc_beam_decode(scores[:, None], beam_width=width, n_best=width, **options)[0]


def check_search(scores, width, blank=0):
    expected = prefix_search(scores, width, blank)
    assert whole_beam(scores, width, blank=blank) == [(t, close(s), f) for t, s, f in expected]


def test_the_shared_cases(shared_cases):
    for case in shared_cases["ctc_greedy_decode"] + shared_cases["ctc_beam_decode"]:
        log_probs, lengths = case["inputs"].values()
        got = getattr(sw, case["op"])(sw.tensor(log_probs, case["dtype"]), lengths, **case["kwargs"])
        if "score" in case["expect"]:
            assert [[h.score for h in own] for own in got] == list(map(close, case["expect"]["score"]))
            got = [[h.tokens for h in own] for own in got]
        assert got == case["expect"]["tokens"], case["id"]


@pytest.mark.parametrize("spread", [1, 30, 3000])
@pytest.mark.parametrize(("frames", "classes"), [(0, 3), (1, 5), (3, 1), (4, 4), (6, 3), (9, 2)])
def test_an_unpruned_search_is_exact(frames, classes, spread):
    scores = noise(frames, frames, classes, spread=spread) + 0.5  # not normalised
    blank = frames % classes
    expected = by_enumeration(scores, blank)
    for width in (WIDEST, 2 * len(expected)):
        got = whole_beam(scores, width, blank=blank - classes)
        assert [h.score for h in got] == sorted((h.score for h in got), reverse=True)
        assert len(got) == len(expected)
        for tokens, score, starts in got:
            assert (close(score), starts) == expected[tuple(tokens)]


@pytest.mark.parametrize("spread", [0.1, 1, 5, 150, 1000])
@pytest.mark.parametrize(("classes", "width"), [(2, 3), (3, 1), (3, 2), (3, 7), (5, 16), (33, 5), (4, 40)])
def test_the_beam_is_that_of_a_plain_search(classes, width, spread):
    check_search(noise(width, 40, classes, spread=spread), width, blank=width % classes)


def test_a_large_vocabulary():
    check_search(noise(0, 5, 5000, spread=2), 3, blank=4999)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_a_vocabulary_that_takes_several_steps_to_read(dtype, order):
    labels = np.array([0, 7, 2**18 - 1, 2**18, 2**19 + 2])
    small = noise(5, 8, 5).astype(dtype)
    large = np.full((8, 2**19 + 3), -np.inf, dtype, order)
    large[:, labels] = small
    expected = prefix_search(small.astype(np.float64), 6)
    assert whole_beam(large, 6) == [(labels[t].tolist(), close(s), f) for t, s, f in expected]
    assert sw.ctc_greedy_decode(large[:, None]) == [collapse(labels[small.argmax(-1)])[0]]
    for label in labels:
        large[:, label] = np.nan
        assert math.isnan(whole_beam(large, 6)[0].score)
        large[:, label] = 0


@pytest.mark.parametrize("seed", range(3))
def test_prefixes_keep_their_identity_through_garbage_collection(seed):
    """With two labels, prefixes often leave the beam and return while their children stay."""
    check_search(noise(seed, 700, 3, spread=1.5), 10)


def test_frames_too_wide_for_linear_arithmetic_among_ordinary_ones():
    scores = noise(1, 60, 4)
    scores[::7] *= 900
    scores[::7] -= scores[::7].max(axis=1, keepdims=True)
    check_search(scores, 6)
    check_search(scores, 30)


@pytest.mark.parametrize("drop", [(100, 400), (500, 900), (800, 5000)])
def test_underflow_loses_no_path(drop):
    random = np.random.default_rng(0)
    for width in [1, 2, 3, 4] * 25:
        scores = random.standard_normal((14, 3))
        check_search(
            scores - (random.random(scores.shape) < 0.45) * random.uniform(*drop, scores.shape), width
        )


@pytest.mark.parametrize("extreme", [-800, -1e9, -1e30, -1e300, 1e9, 1e30])
def test_masks_and_boosts_in_a_beam_with_just_enough_room(extreme):
    random = np.random.default_rng(0)
    for _ in range(150):
        scores = random.standard_normal((5, 2)) + random.choice([0, 0, extreme, -np.inf], (5, 2))
        prefixes = [by_enumeration(scores[:frames]) for frames in range(1, 6)]
        if prefixes[-1]:
            got = {tuple(h.tokens): h.score for h in whole_beam(scores, max(map(len, prefixes)))}
            assert got == {tokens: close(score) for tokens, (score, _) in prefixes[-1].items()}


def test_results_longer_than_a_step():
    frames = 2**19 + 70
    path = np.arange(frames) % 2 + 1
    scores = np.where(np.eye(3)[path], -0.5, -np.inf)[:, None]
    assert sw.ctc_greedy_decode(scores) == [path.tolist()]
    assert sw.ctc_beam_decode(scores) == [[(path.tolist(), -frames / 2, list(range(frames)))]]


@pytest.mark.parametrize("seed", range(5))
def test_impossible_classes(seed):
    scores = noise(seed, 30, 4)
    scores[scores < np.minimum(scores.max(axis=1, keepdims=True), -1.2)] = -np.inf
    check_search(scores, 6)


@pytest.mark.parametrize("mask", [-1e4, -1e30, np.finfo(np.float32).min])
def test_a_masked_class_changes_nothing(mask):
    scores = noise(2, 50, 4).astype(np.float32)
    masked = np.pad(scores, ((0, 0), (0, 3)), constant_values=mask)
    assert whole_beam(masked, 6) == [(t, close(s), f) for t, s, f in whole_beam(scores, 6)]


def test_ties():
    uniform = np.zeros((2, 3))
    assert sw.ctc_greedy_decode(uniform[:, None]) == [[]]
    assert sw.ctc_greedy_decode(uniform[:, None], blank=-1) == [[0]]
    assert [h.tokens for h in whole_beam(uniform, 9)] == [[1], [2], [], [1, 2], [2, 1]]
    assert sw.ctc_beam_decode(uniform[:, None], n_best=3)[0] == whole_beam(uniform, 9)[:3]
    pruned = whole_beam(np.zeros((200, 40)), 16)
    assert len({tuple(h.tokens) for h in pruned}) == 16


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [1, 2, 7, 8, 9, 31, 32, 33, 64, 95, 1000])
def test_greedy_is_argmax(classes, dtype):
    random = np.random.default_rng(classes)
    scores = random.integers(-classes // 3 - 1, 1, (150, 3, classes)).astype(dtype)  # full of ties
    scores[random.random(scores.shape) < 0.2] = -np.inf
    blank = classes // 2
    expected = [collapse(path, blank)[0] for path in scores.argmax(-1).T]
    assert sw.ctc_greedy_decode(scores, blank=blank) == expected


@pytest.mark.parametrize("decode", DECODERS)
@pytest.mark.parametrize("dtype", FLOATING)
def test_every_form_of_a_batch(decode, dtype, restores_threads):
    lengths = [150, 0, 1, 77, 149]
    rounded = np.array(sw.tensor(noise(3, 5, 150, 37, spread=3), dtype).tolist())
    expected = [decode(own[:length, None])[0] for own, length in zip(rounded, lengths, strict=True)]
    for own, length in zip(rounded, lengths, strict=True):
        own[length:] = np.nan  # padding is never read
    padded = rounded.astype(pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)
    backwards = padded[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    for threads in (1, 2, 7):
        sw.set_num_threads(threads)
        for scores in (padded, backwards, np.asfortranarray(padded)):
            assert decode(scores, lengths, batch_first=True) == expected
        assert decode(padded.transpose(1, 0, 2).copy(), np.array(lengths, np.int32)) == expected
        assert decode(sw.Ragged.from_padded(padded, lengths)) == expected


def test_empty_input():
    assert sw.ctc_greedy_decode(np.zeros((0, 2, 3))) == [[], []]
    assert sw.ctc_beam_decode(np.zeros((0, 2, 3)), n_best=4) == [[sw.Hypothesis([], 0, [])]] * 2
    assert sw.ctc_greedy_decode(np.zeros((4, 0, 3))) == sw.ctc_beam_decode(np.zeros((4, 0, 3))) == []


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, r"\+inf")])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nan_is_never_hidden(dtype, value, name):
    clean = noise(4, 5, 2, 70).astype(dtype)
    clean[1, 1] = -np.inf
    expected = sw.ctc_beam_decode(clean)
    assert expected[1] == [([], -math.inf, [])]
    for label in range(70):
        scores = clean.copy()
        scores[3, 1, label] = value
        neighbour, (spoiled,) = sw.ctc_beam_decode(scores)
        assert (neighbour, spoiled.tokens, math.isnan(spoiled.score)) == (expected[0], [], True)
        with pytest.raises(sw.ValueError, match=f"log_probs has {name} in frame 3 of sequence 1"):
            sw.ctc_greedy_decode(scores)


@pytest.mark.parametrize("decode", DECODERS)
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"log_probs": np.zeros((4, 3))}, sw.ValueError, r"log_probs has shape \[4, 3\]"),
        ({"log_probs": np.zeros((4, 2, 0))}, sw.ValueError, "0 classes"),
        ({"log_probs": np.zeros((4, 2, 3), int)}, sw.TypeError, "log_probs has dtype int64"),
        ({"log_probs": sw.empty((4, 2, 3), device="meta")}, sw.ValueError, "log_probs is on meta"),
        ({"input_lengths": [4, 5]}, sw.ValueError, r"input_lengths\[1\] is 5"),
        ({"input_lengths": [4]}, sw.ValueError, "input_lengths is dense with shape"),
        ({"blank": 3}, sw.ValueError, "blank is 3"),
        ({"progress": 1}, sw.TypeError, "progress is 1"),
    ],
)
def test_bad_arguments(decode, change, error, message):
    with pytest.raises(error, match=f"{decode.__name__}: .*{message}"):
        decode(**{"log_probs": np.zeros((4, 2, 3))} | change)


@pytest.mark.parametrize(
    ("name", "value"), [("beam_width", 0), ("beam_width", WIDEST + 1), ("n_best", 0), ("n_best", 17)]
)
def test_bad_beams(name, value):
    with pytest.raises(sw.ValueError, match=f"ctc_beam_decode: {name} is {value}, but must be"):
        sw.ctc_beam_decode(np.zeros((4, 2, 3)), **{name: value})


@pytest.mark.parametrize("decode", DECODERS)
def test_progress_rises_and_can_end_the_call(decode):
    seen = []

    def progress(fraction):
        seen.append(fraction)
        if len(seen) == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        decode(np.broadcast_to(np.float32(-1), (10**9, 3, 100)), progress=progress)
    assert 0 < seen[0] < seen[1] < seen[2] < 1
    decode(np.zeros((1, 1, 2)), progress=seen.append)
    assert seen[-1] == 1


def test_progress_comes_within_one_frame():
    seen = []

    def progress(fraction):
        seen.append(fraction)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        sw.ctc_beam_decode(
            np.broadcast_to(np.float32(-1), (1, 1, 2**27)), beam_width=WIDEST, progress=progress
        )
    assert seen == [0]


def test_a_beam_far_from_full_does_not_report_every_frame():
    seen = []
    sw.ctc_beam_decode(np.zeros((300, 1, 1)), beam_width=WIDEST, progress=seen.append)
    assert len(seen) < 300


@pytest.mark.parametrize("decode", DECODERS)
def test_ctrl_c_from_another_thread_ends_the_call(decode, run_program):
    program = f"""
        import os, signal, threading, numpy as np, sternway as sw
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            sw.{decode.__name__}(np.broadcast_to(np.float32(-1), (10**9, 2, 10_000)))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_program(program) == "interrupted"


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux's memory counters")
def test_running_out_of_memory_is_an_error(run_program, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # no other thread at the fork
    program = """
        import os, resource, numpy as np, sternway as sw
        scores = np.random.default_rng(0).standard_normal((40, 4, 300))
        sw.set_num_threads(1)
        outcomes = set()
        for spare in range(1 << 20, 16 << 20, 1 << 20):
            if os.fork() == 0:
                with open("/proc/self/statm") as counters:
                    limit = int(counters.read().split()[0]) * resource.getpagesize() + spare
                resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
                try:
                    sw.ctc_beam_decode(scores, beam_width=3000, n_best=3000)
                except MemoryError:
                    os._exit(3)
                os._exit(0)
            outcomes.add(os.waitstatus_to_exitcode(os.wait()[1]))
        print(outcomes - {0})
    """
    assert run_program(program) == "{3}"


def test_a_long_sum_neither_underflows_nor_overflows():
    """The paths that spell n ones in T frames number (T + 1 choose 2 n), and the beam can hold them all."""
    frames = 1500
    best = sw.ctc_beam_decode(np.full((frames, 1, 2), -7.0), beam_width=frames)[0][0]
    assert best.score == close(math.log(math.comb(frames + 1, 2 * 375)) - 7 * frames)


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux's peak memory counter")
def test_an_hour_of_speech_in_little_memory(run_program):
    """Keeping the beam of each frame would take 70 MB. No other path is a millionth as likely, per frame."""
    program = """
        scores = random.random((180_000, 1, 32), np.float32)
        scores -= 30
        scores[np.arange(180_000), 0, path] = -0.125
        before = megabytes("VmRSS")
        best = sw.ctc_beam_decode(scores, beam_width=32)[0][0]
        print(megabytes("VmHWM") - before < 50)
        print(best.tokens == target.tolist(), best.frames == starts.tolist())
        print(round(best.score, 5), sw.ctc_greedy_decode(scores) == [best.tokens])
    """
    assert run_program(PLANTED_HOUR + program) == "True\nTrue True\n-22500.0 True"
