"""CtcDecoder and its stream, against enumeration and on the cases that users meet."""

import functools
import math
import pickle
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import language_reference as reference
import sternway as sw
from language_reference import Model, spoken

CATS = Path(__file__).parents[1] / "fuzz/models/cats.arpa"
LETTERS = ["", " ", *string.ascii_lowercase]
NO_PRUNING = {"beam_width": 65_536, "beam_threshold": math.inf}
WEIGHTS = {"alpha": 0.7, "beta": 0.9, "unk_score_offset": -4.0, "score_boundary": True}

# Labels, frames, the model's words, allowed words and hot words.
SCRIPTS = {
    "letters": (
        ["", " ", "a", "b"],
        7,
        ["a", "ab", "ba", "abb"],
        ["a", "abb", "bb", "babab"],
        {"b": 2.0, "a b": 1.5, "b a b": 3.0, "ab": -1.0, "ababa": 4.0},
    ),
    "subwords": (
        ["", "▁a", "▁ab", "b", "a", "▁"],
        5,
        ["a", "ab", "aba", "b"],
        ["a", "ab", "abb"],
        {"ab ab": 2.5, "abba": 3.0, "a": -0.5},
    ),
    "characters": (
        ["", "日", "本", "人", "本人", " "],
        5,
        ["日", "本"],
        ["日本", "日本人", "本人", "人日"],
        {"日本": 2.0, "本人本": 3.0, "本": -0.5},
    ),
}


def unigram_model(path, **log10_probabilities):
    entries = {(word,): (score, 0) for word, score in log10_probabilities.items()}
    return Model({("<s>",): (-99, 0), ("</s>",): (-1, 0), ("<unk>",): (-5, 0), **entries}).write(path)


def speech(frames, seed, labels=6):
    """Logits that favour a random path."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=(frames, labels)).astype(np.float32) * 2
    logits[np.arange(frames), random.integers(labels, size=frames)] += 7
    return logits


@pytest.fixture(scope="module")
def decoder():
    return sw.CtcDecoder(["", " ", "a", "b", "c", "t"], CATS)


@functools.cache
def enumerated(script):
    labels, frames = SCRIPTS[script][:2]
    logits = np.random.default_rng(frames).normal(size=(frames, len(labels))) * 2
    log_probs = (logits - np.log(np.exp(logits).sum(1, keepdims=True))).tolist()
    return logits, log_probs, reference.texts_of(log_probs, labels)


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("order", [None, 1, 2, 4])
@pytest.mark.parametrize("is_restricted", [False, True])
@pytest.mark.parametrize("is_hot", [False, True])
def test_without_pruning_results_equal_enumeration(tmp_path, script, order, is_restricted, is_hot):
    labels, _, words, allowed, hotwords = SCRIPTS[script]
    allowed, hotwords = allowed if is_restricted else None, hotwords if is_hot else {}
    model = order and Model.random(words, order, seed=order, sentences=6, unknown=order != 2)
    weights = WEIGHTS | {"score_boundary": order != 4 or is_hot}
    by_character = script == "characters"
    logits, log_probs, texts = enumerated(script)
    expected = {}
    for text, (acoustic, _) in texts.items():
        score = reference.text_score(text, model, by_character, allowed, hotwords, **weights)
        if score is not None:
            expected[text] = acoustic + score

    path = model and model.write(tmp_path / "model.arpa")
    decoder = sw.CtcDecoder(labels, path, allowed_words=allowed, hotwords=hotwords, **weights, **NO_PRUNING)
    results = decoder.decode(logits, n_best=65_536)
    assert len(results) == len(expected) > 3
    # The model's weights are floats.
    assert {result.text: result.score for result in results} == pytest.approx(expected, abs=1e-5)
    assert results == sorted(results, key=lambda result: -result.score)
    assert decoder.decode(logits) == results[:1]
    for result in results:
        acoustic, best_path = texts[result.text]
        assert result.acoustic_score == pytest.approx(acoustic, abs=1e-12)
        words = reference.words_on(best_path, log_probs, labels, by_character)
        assert [word[:3] for word in result.words] == [word[:3] for word in words]
        assert [word.confidence for word in result.words] == pytest.approx([word[3] for word in words])


def test_a_wide_search_does_not_run_words_into_an_unknown_one(tmp_path):
    path = Model.random(["the", "cat", "sat"], 2, seed=0, unknown=False).write(tmp_path / "model.arpa")
    text = "the zebu cat okapi sat"
    scores = spoken(text, LETTERS, {i: ("", 0.01) for i, character in enumerate(text) if character == " "})
    for threshold in (10, 25, 200):
        assert sw.CtcDecoder(LETTERS, path).decode(scores, beam_threshold=threshold)[0].text == text


def test_known_words_and_context(tmp_path):
    scores = spoken("cab", LETTERS, {2: ("t", 0.4)})
    assert sw.CtcDecoder(LETTERS, CATS).decode(scores)[0].text == "cat"
    assert sw.CtcDecoder(LETTERS, CATS, known_words={"cab", "dog"}).decode(scores)[0].text == "cab"
    best = sw.CtcDecoder(LETTERS, CATS, alpha=1 / math.log(10), beta=0).decode(scores, context="A")[0]
    assert best.score - best.acoustic_score == pytest.approx(-0.125 - 0.0625)


@pytest.mark.parametrize(
    ("heard", "meant", "listed"),
    [
        ("CAB", "CAT", "cat"),
        ("cab", "cat", "CAT"),
        ("paris", "parit", "Parit"),
        ("ÉTÉ", "ÉTŁ", "étł"),
        ("ёжи", "ёжа", "ЁЖА"),
        ("οδοι", "οδος", "ΟΔΟΣ"),
        ("ılıt", "ılıi", "ILIİ"),  # noqa: RUF001
    ],
)
def test_letter_case_may_differ(tmp_path, heard, meant, listed):
    labels = ["", " ", *sorted({*heard, *meant})]
    scores = spoken(heard, labels, {len(heard) - 1: (meant[-1], 0.2)})
    path = unigram_model(tmp_path / "model.arpa", **{listed: -1})
    assert sw.CtcDecoder(labels).decode(scores)[0].text == heard
    for setup in ({"model": path}, {"hotwords": [listed]}, {"allowed_words": [listed]}):
        assert sw.CtcDecoder(labels, **setup).decode(scores)[0].text == meant


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize("known_words", [None, ["we", "in", "may", "pay"]])
def test_the_context_chooses_among_words_that_differ_in_case(tmp_path, case, known_words):
    scores = {"<s>": -99, "</s>": -1, "we": -1, "in": -1, "May": -3, "MAY": -5, "may": -3.1, "pay": -2.5}
    scores |= {"we may": -0.1, "in May": -0.2}
    Model({tuple(ngram.split()): (score, 0) for ngram, score in scores.items()}).write(
        tmp_path / "model.arpa"
    )
    model, labels = sw.NgramModel(tmp_path / "model.arpa"), ["", " ", *case("weinmpay")]
    decoder = sw.CtcDecoder(labels, model, known_words=known_words, alpha=1, beta=0)
    for meant in ("we may", "in May"):
        (result,) = decoder.decode(spoken(case(meant), labels, {3: (case("p"), 0.45)}))
        assert result.text == case(meant)
        assert result.score - result.acoustic_score == pytest.approx(model.score(meant) * math.log(10))


def test_case_matters_only_where_both_sides_have_both(tmp_path):
    labels = ["", " ", *"usUS"]
    decoder = sw.CtcDecoder(labels, unigram_model(tmp_path / "model.arpa", us=-4, Us=-1))
    assert decoder.decode(spoken("us", labels, {0: ("U", 0.3)}))[0].text == "Us"
    decoder = sw.CtcDecoder(labels, unigram_model(tmp_path / "model.arpa", us=-1))
    assert decoder.decode(spoken("UU", labels, {1: ("s", 0.3)}))[0].text == "Us"


def test_a_model_of_another_script_is_refused():
    with pytest.raises(sw.ValueError, match=r"can spell none of .*cats\.arpa"):
        sw.CtcDecoder(["", " ", "д", "я"], CATS)


@pytest.mark.parametrize(
    ("labels", "path", "text"),
    [
        (["<pad>", "<s>", "<unk>", "|", "A"], [1, 4, 3, 3, 0, 3, 2, 4, 0, 4, 3], "A ⁇AA"),
        (["a", "|", " ", "[PAD]"], [0, 1, 3, 2, 0], "a| a"),
        (["[PAD]", "[UNK]", "play", "##ing", "on"], [2, 3, 1, 4], "playing ⁇ on"),
        (["<unk>", "▁new▁york", "er", "<pad>", "<blk>"], [1, 4, 2, 0, 2], "new yorker ⁇ er"),
        ({"b": 2, "<blank>": 0, "<space>": 1}, [2, 1, 2], "b b"),
    ],
)
def test_kinds_of_labels(labels, path, text):
    assert sw.CtcDecoder(labels).decode(np.eye(len(labels))[path] * 30)[0].text == text


def test_the_unit_follows_from_labels_and_model(tmp_path):
    letters = unigram_model(tmp_path / "letters.arpa", a=-1, c=-1)
    words = unigram_model(tmp_path / "words.arpa", 日本=-1, 本=-1)
    for labels, model, unit in [
        (LETTERS, letters, "word"),
        (["", "a", "c"], letters, "character"),
        (["", "a", "c"], CATS, "word"),
        (["", "|", "日", "本"], words, "word"),
        (["", "日", "本"], words, "character"),
        (["", "|", "日", "本"], None, "character"),
    ]:
        assert sw.CtcDecoder(labels, model).unit == unit
    assert sw.CtcDecoder(LETTERS, letters, unit="character").unit == "character"


def test_hot_words():
    decoder = sw.CtcDecoder(LETTERS, CATS)
    scores = spoken("a cat", LETTERS, {4: ("z", 1e-3)})
    assert decoder.decode(scores, hotwords=["caz"], hotword_weight=15)[0].text == "a caz"
    assert decoder.decode(scores, hotwords=["caz"], hotword_weight=1)[0].text == "a cat"
    assert decoder.decode(scores, hotwords=["az", "cazz", "cat caz"], hotword_weight=15)[0].text == "a cat"
    scores = spoken("a cat", LETTERS, {4: ("b", 0.1)})
    assert decoder.decode(scores, hotwords={"a cat": -30})[0].text == "a cab"
    # A large advance on a phrase that never comes must not push the truth out of the beam.
    scores = spoken("a cat act a cab", LETTERS, {4: ("z", 0.1)})
    scores[scores < -20] = -math.inf
    assert decoder.decode(scores, hotwords={"caz act azure": 200})[0].text == "a cat act a cab"


def test_lists_of_hot_words():
    scores = spoken("cat", LETTERS, {2: ("b", 0.1)})
    decoder = sw.CtcDecoder(LETTERS, hotwords=iter(["cab"]))
    assert [decoder.decode(scores, **options)[0].text for options in ({}, {"hotwords": None})] == [
        "cab",
        "cat",
    ]
    assert [decoder.decode(scores, hotword_weight=weight)[0].text for weight in (1, 5)] == ["cat", "cab"]
    hotwords = ["dog"]
    assert decoder.decode(scores, hotwords=hotwords)[0].text == "cat"
    hotwords += ["", "R2D2", " Cab\r\n"]
    with pytest.warns(UserWarning, match="left out: 'R2D2'$"):
        assert decoder.decode(scores, hotwords=hotwords)[0].text == "cab"


def test_allowed_words_at_dead_ends():
    decoder = sw.CtcDecoder(LETTERS, allowed_words=["yes", "no"], token_min_logp=-5)
    assert decoder.decode(spoken("yes q no", LETTERS))[0].text == "yes no"
    (cut_off,) = decoder.decode(spoken("no ye", LETTERS))
    assert (cut_off.text, cut_off.score, cut_off.acoustic_score) == ("no", -math.inf, -math.inf)
    impossible = np.where(spoken("q no", LETTERS) < -1, -np.inf, 0)
    assert decoder.decode(impossible) == [sw.Transcript("", [], -math.inf, -math.inf)]


@pytest.mark.parametrize(
    "options", [{}, {"n_best": 5, "max_delay": 40}, {"hotwords": ["a tab"], "beam_width": 7}]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_stream_ends_like_one_call(decoder, options, seed):
    scores = speech(700, seed)
    whole = decoder.decode(scores, **options)
    keeping, forgetting = decoder.stream(**options), decoder.stream(keep_final=False, **options)
    final = []
    for chunk in np.split(scores, np.sort(np.random.default_rng(seed).integers(700, size=150))):
        update = keeping.push(chunk)
        assert forgetting.push(chunk) == update
        final += update.final
        assert all(word.start >= final[-1].end for word in update.pending) if final else True
        keeping.finish()
    assert keeping.frames == 700
    assert keeping.finish() == whole
    assert len(final) > len(whole[0].words) / 2
    assert [final + rest.words for rest in forgetting.finish()] == [result.words for result in whole]


def test_a_stream_tells_final_words_from_pending_ones():
    stream = sw.CtcDecoder(LETTERS, CATS).stream()
    final, pending = stream.push(spoken("a cat ca", LETTERS))
    assert ([word[:3] for word in final], [word.text for word in pending]) == (
        [("a", 0, 1), ("cat", 4, 9)],
        ["ca"],
    )
    assert [word.text for word in stream.push(spoken("b ", LETTERS)).final] == ["cab"]


@pytest.mark.parametrize("n_best", [1, 4])
def test_a_stream_keeps_its_memory_flat(run_program, n_best):
    grown = run_program(f"""
        import numpy as np, resource, sternway as sw
        random = np.random.default_rng(0)
        chunk = random.normal(size=(3000, 6)).astype(np.float32) * 2
        chunk[np.arange(3000), random.integers(6, size=3000)] += 7
        decoder = sw.CtcDecoder(["", " ", *"abct"], {str(CATS)!r}, beam_width=8, n_best={n_best})
        stream = decoder.stream(keep_final=False)
        def resident_after(minutes):
            for _ in range(minutes):
                stream.push(chunk)
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        print(-resident_after(10) + resident_after(180))
    """)
    assert int(grown) < 1 << 20  # two bytes a frame


def test_batches_equal_single_calls(decoder, restores_threads):
    lengths = [90, 0, 200, 1, 130]
    items = [speech(length, seed) for seed, length in enumerate(lengths)]
    padded = np.full((200, 5, 6), np.nan, np.float32)
    for i, item in enumerate(items):
        padded[: len(item), i] = item
    options = {"n_best": 3, "hotwords": ["tab"]}
    alone = [decoder.decode(item, **options) for item in items]
    for threads in (1, 3):
        sw.set_num_threads(threads)
        assert decoder.decode_batch(items, **options) == alone
        assert decoder.decode_batch(padded, lengths, **options) == alone
    assert decoder.decode_batch(padded.swapaxes(0, 1), lengths, batch_first=True, **options) == alone
    ragged = sw.Ragged(np.concatenate(items), np.cumsum([0, *lengths]))
    assert decoder.decode_batch(ragged, **options) == alone
    assert decoder.decode_batch([]) == []
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(functools.partial(decoder.decode, **options), items)) == alone


def test_dtypes_strides_and_shifts(decoder):
    scores = speech(100, 0).astype(np.float16)
    expected = decoder.decode(scores.astype(np.float32))
    assert decoder.decode(scores) == decoder.decode(np.asfortranarray(scores)) == expected
    shifted = decoder.decode(scores.astype(np.float64) + np.arange(100)[:, None])[0]
    assert (shifted.text, shifted.score) == (expected[0].text, pytest.approx(expected[0].score, abs=1e-4))


@pytest.mark.parametrize("classes", [31, 33, 1025])
def test_a_frame_of_any_width_is_normalised(classes):
    logits = np.random.default_rng(0).normal(size=(1, classes)).astype(np.float32)
    results = sw.CtcDecoder(["", *(f"▁{i}" for i in range(1, classes))]).decode(logits, n_best=10)
    expected = np.sort(logits[0] - np.log(np.exp(logits.astype(np.float64)).sum()))[::-1][:10]
    assert [result.score for result in results] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, r"\+inf"), (-np.inf, "only -inf")])
def test_a_frame_without_a_distribution_is_refused(decoder, value, name):
    scores = speech(9, 0)
    scores[4] = value
    with pytest.raises(sw.ValueError, match=f"{name} in frame 4 of sequence 1"):
        decoder.decode_batch([scores[:4], scores])
    stream = decoder.stream()
    with pytest.raises(sw.ValueError, match=f"^push: log_probs has {name} in frame 4;"):
        stream.push(scores)
    assert (stream.frames, stream.finish()) == (4, decoder.decode(scores[:4]))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"labels": []}, sw.ValueError, "0 labels"),
        ({"labels": "abc"}, sw.TypeError, "list of strings"),
        ({"labels": ["", 1]}, sw.TypeError, r"labels\[1\]"),
        ({"labels": {"": 0, "a": 2}}, sw.ValueError, "each class"),
        ({"labels": ["-", "a"]}, sw.ValueError, "which class is the blank"),
        ({"blank": 28}, sw.ValueError, "blank is 28"),
        ({"unit": "token"}, sw.ValueError, "unit is 'token'"),
        ({"allowed_words": []}, sw.ValueError, "none of allowed_words"),
        ({"hotwords": "cat"}, sw.TypeError, "list of strings"),
        ({"hotwords": {"cat": math.inf}}, sw.ValueError, "'cat' has the weight inf"),
        ({"alpha": math.nan}, sw.ValueError, "alpha is nan"),
        ({"beam_width": 0}, sw.ValueError, "beam_width is 0"),
        ({"n_best": 101}, sw.ValueError, "n_best is 101"),
        ({"beam_threshold": -10}, sw.ValueError, "beam_threshold is -10"),
        ({"max_delay": 0}, sw.ValueError, "max_delay is 0"),
        ({"beam_size": 5}, sw.TypeError, "no option 'beam_size'"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=f"^CtcDecoder: .*{message}"):
        sw.CtcDecoder(**{"labels": LETTERS, **arguments})


def test_bad_scores_are_refused(decoder):
    with pytest.raises(sw.ValueError, match="7 classes, but there are 6 labels"):
        decoder.decode(np.zeros((3, 7)))
    with pytest.raises(sw.ValueError, match=r"\[T, V\]"):
        decoder.decode(np.zeros((1, 3, 6)))
    with pytest.raises(sw.TypeError, match="floating"):
        decoder.decode(np.zeros((3, 6), int))


def test_progress_can_end_a_call_but_not_enter_its_stream(decoder):
    endless = np.broadcast_to(np.zeros(6, np.float32), (10**10, 6))

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        decoder.decode(endless, progress=interrupt)
    stream = decoder.stream()
    with pytest.raises(sw.ValueError, match="middle of a push"):
        stream.push(endless, progress=lambda _: stream.finish())
    assert stream.frames > 0


def test_unpickling_reuses_what_the_process_has(tmp_path):
    """A pool of workers is sent the decoder with every task."""
    unigram_model(path := tmp_path / "model.arpa", cat=-1)
    decoder = sw.CtcDecoder(LETTERS, path, known_words=["cat"], alpha=2)
    stored, scores = pickle.dumps(decoder), spoken("cat", LETTERS)
    path.unlink()
    copy = pickle.loads(stored)
    assert copy._native is decoder._native
    assert copy.decode(scores) == decoder.decode(scores)
    assert pickle.loads(pickle.dumps(sw.CtcDecoder(LETTERS, decoder.model))).decode(scores) != copy.decode(
        scores
    )
    del decoder, copy
    unigram_model(path, cat=-2)
    assert pickle.loads(stored).model.score("cat", bos=False, eos=False) == -2


def test_decoders_and_results_pickle():
    decoder = sw.CtcDecoder([*"abct", " ", "-"], CATS, blank=-1, alpha=1, hotwords={"tab": 3}, n_best=2)
    results = decoder.decode(scores := speech(60, 0))
    assert (
        pickle.loads(pickle.dumps(decoder)).decode(scores) == pickle.loads(pickle.dumps(results)) == results
    )
