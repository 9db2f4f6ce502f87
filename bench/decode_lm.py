"""Decoding speech with a language model and hot words, against pyctcdecode, flashlight-text and KenLM."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import harness
import librivox
import numpy as np
from decode_peers import Scores
from harness import Goal, Row, Timing

import sternway as sw
from sternway.pyctcdecode import build_ctcdecoder

CACHE = Path(__file__).parent.parent / "build" / "bench-cache"
# The peers need labels in the case of the model's words.
LABELS = [token.lower() for token in librivox.TOKENS]
OURS = ("sternway", "sternway.pyctcdecode")

# Loads a model in a fresh process, and prints the seconds and the growth of its peak resident memory.
LOADER = """
import re, sys, time, {module}
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before, start = peak(), time.perf_counter()
model = {module}.{name}(sys.argv[1])
print(time.perf_counter() - start, peak() - before)
"""


class Utterance(NamedTuple):
    scores: Scores
    words: list[str]
    rare_words: list[str]
    hotwords: list[str]


Decode: TypeAlias = Callable[[Utterance], str]


def read_speech(folder: Path) -> list[Utterance]:
    listing = (folder / "utterances.tsv").read_text()
    rows = [line.split("\t") for line in listing.splitlines()]
    cache = CACHE / f"wav2vec2-{hashlib.sha256(listing.encode()).hexdigest()[:16]}.npz"
    if not cache.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(cache, **{row[0]: librivox.log_probs(folder / row[0]) for row in rows})
    scores = np.load(cache)
    return [Utterance(scores[file], text.split(), *map(json.loads, lists)) for file, text, *lists in rows]


def edit_distance(reference: list[str], words: list[str]) -> int:
    row = list(range(len(words) + 1))
    for expected in reference:
        above, row = row, [row[0] + 1]
        for i, word in enumerate(words):
            row.append(min(above[i] + (word != expected), above[i + 1] + 1, row[i] + 1))
    return row[-1]


def flashlight(model: sw.NgramModel) -> Decode:
    """The lexicon decoder, with torchaudio's default beam and pyctcdecode's default weights."""
    from flashlight.lib.text import decoder as library
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words = model.words()
    scorer = KenLM(model.path, Dictionary(words))
    start = scorer.start(False)
    trie = library.Trie(len(LABELS), librivox.SEPARATOR)
    for index, word in enumerate(words):
        if set(word) <= set(LABELS):
            trie.insert(librivox.labels(word), index, scorer.score(start, index)[1])
    trie.smear(library.SmearingMode.MAX)
    options = library.LexiconDecoderOptions(
        beam_size=50,
        beam_size_token=len(LABELS),
        beam_threshold=50,
        lm_weight=0.5 * math.log(10),
        word_score=1.5,
        unk_score=-math.inf,
        sil_score=0,
        log_add=False,
        criterion_type=library.CriterionType.CTC,
    )
    decoder = library.LexiconDecoder(options, trie, scorer, librivox.SEPARATOR, 0, 0, [], False)

    def decode(utterance: Utterance) -> str:
        decoder.decode_begin()
        decoder.decode_step(utterance.scores.ctypes.data, *utterance.scores.shape)
        decoder.decode_end()
        return " ".join(words[index] for index in decoder.get_best_hypothesis(0).words if index >= 0)

    return decode


class Contest:
    """Runs decoders over all utterances, one call each."""

    def __init__(self, speech: list[Utterance], model: sw.NgramModel, options: harness.Options) -> None:
        logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
        import pyctcdecode

        self.speech = speech
        self.model = model
        self.options = options
        self.native = sw.CtcDecoder(LABELS, model)
        self.drop_in = build_ctcdecoder(LABELS, model.path)
        self.peer = pyctcdecode.build_ctcdecoder(LABELS, model.path, model.words())

    def accuracy(self, texts: list[str]) -> Row:
        pairs = [(utterance, text.split()) for utterance, text in zip(self.speech, texts, strict=True)]
        errors = sum(edit_distance(utterance.words, words) for utterance, words in pairs)
        return {
            "word error, %": round(100 * errors / sum(len(utterance.words) for utterance in self.speech), 2),
            "rare words": sum(word in words for utterance, words in pairs for word in utterance.rare_words),
        }

    def run(self, decoders: dict[str, Decode]) -> dict[str, Row]:
        answers: dict[str, Any] = {}
        calls = {name: lambda each=each: list(map(each, self.speech)) for name, each in decoders.items()}
        times = harness.measure(calls, self.options, answers.update)
        return {
            name: {"decoder": name, **self.accuracy(answers[name]), "time": times[name]} for name in calls
        }

    def decoders(self, hotwords: Callable[[Utterance], list[str] | None]) -> dict[str, Decode]:
        return {
            "sternway": lambda u: self.native.decode(u.scores, hotwords=hotwords(u))[0].text,
            "sternway.pyctcdecode": lambda u: self.drop_in.decode(u.scores, hotwords=hotwords(u)),
            "pyctcdecode": lambda u: self.peer.decode(u.scores, hotwords=hotwords(u)),
        }

    def against_peers(self, decoders: dict[str, Decode]) -> Iterator[Row]:
        rows = self.run(decoders)
        peer = rows["pyctcdecode"]
        for name, row in rows.items():
            ratio = peer["time"].median / row["time"].median
            is_as_good = (
                row["word error, %"] <= peer["word error, %"] and row["rare words"] >= peer["rare words"]
            )
            goal = Goal("10x pyctcdecode, and as accurate", ratio / 10 * is_as_good) if name in OURS else None
            yield row | {"times faster": ratio, "goal": goal}

    def plain(self) -> Iterator[Row]:
        yield from self.against_peers(self.decoders(lambda _: None) | {"flashlight": flashlight(self.model)})

    def hot(self) -> Iterator[Row]:
        yield from self.against_peers(self.decoders(lambda utterance: utterance.hotwords))

    def thousand(self) -> Iterator[Row]:
        listed = sorted({word for utterance in self.speech for word in utterance.hotwords})
        many = random.Random(0).sample(listed, 1000)
        without, with_many = self.decoders(lambda _: None), self.decoders(lambda _: many)
        for name in OURS:
            rows = self.run({"none": without[name], name: with_many[name]})
            ratio = rows[name]["time"].median / rows["none"]["time"].median
            yield rows[name] | {
                "with none": rows["none"]["time"],
                "ratio": ratio,
                "goal": Goal("1.5x", 1.5 / ratio),
            }

    def wider(self) -> Iterator[Row]:
        for width, threshold in [(10, 5), (100, 10), (100, 20), (500, 30)]:
            settings: Any = {"beam_width": width, "beam_threshold": threshold}
            name = f"sternway, width {width}, threshold {threshold}"
            yield self.run({name: lambda u, s=settings: self.native.decode(u.scores, **s)[0].text})[name]
        for name, decoder in [("sternway.pyctcdecode", self.drop_in), ("pyctcdecode", self.peer)]:
            # pyctcdecode takes too long to run twice.
            texts = [decoder.decode(u.scores, beam_prune_logp=-20, token_min_logp=-12) for u in self.speech]
            yield {"decoder": f"{name}, threshold 20, tokens to -12", **self.accuracy(texts), "time": None}


def loading(path: Path, options: harness.Options) -> Iterator[Row]:
    loaders = {"sternway": ("sternway", "NgramModel"), "KenLM": ("kenlm", "Model")}
    samples: dict[str, list[list[float]]] = {who: [] for who in loaders}
    for _ in range(options.rounds):
        for who, (module, name) in loaders.items():
            command = [sys.executable, "-c", LOADER.format(module=module, name=name), str(path)]
            done = subprocess.run(command, check=True, capture_output=True)
            samples[who].append(list(map(float, done.stdout.split())))
    times = {who: Timing.of([seconds for seconds, _ in runs]) for who, runs in samples.items()}
    peaks = {who: max(peak for _, peak in runs) for who, runs in samples.items()}
    score = min(times["KenLM"].median / times["sternway"].median, peaks["KenLM"] / peaks["sternway"])
    for who in loaders:
        goal = Goal("faster than KenLM, in no more memory", score) if who == "sternway" else None
        yield {"reader": who, "time": times[who], "peak memory, MB": round(peaks[who] / 1e6), "goal": goal}


def main() -> None:
    parser = harness.option_parser(f"{__doc__} The cases are load, plain, hot, thousand and wider.")
    parser.add_argument(
        "speech",
        type=Path,
        help="a folder of English recordings. A line of its utterances.tsv is a file, its lower-case text, "
        "and JSON lists of its rare words and of its hot words",
    )
    parser.add_argument("model", type=Path, help="a language model of lower-case words")
    arguments = vars(parser.parse_args())
    folder, path = arguments.pop("speech"), arguments.pop("model")
    options = harness.Options(**arguments)
    harness.limit_threads(1)
    sw.set_num_threads(1)
    report = harness.Report(options, ("pyctcdecode", "flashlight-text", "kenlm"), sternway=sw.__version__)
    if options.selects("load"):
        report.table(f"Loading {path.name}, of {path.stat().st_size / 1e6:.0f} MB", loading(path, options))

    speech = read_speech(folder)
    contest = Contest(speech, sw.NgramModel(path), options)
    words, rare = sum(len(u.words) for u in speech), sum(len(u.rare_words) for u in speech)
    print(f"\n{len(speech)} utterances through {librivox.MODEL}: {words} words, {rare} of them rare.")
    for title, rows in [
        ("Default settings, on one thread", contest.plain),
        ("With each utterance's hot words", contest.hot),
        ("With the same 1,000 hot words for all", contest.thousand),
        ("Wider searches", contest.wider),
    ]:
        if options.selects(rows.__name__):
            report.table(title, rows())


if __name__ == "__main__":
    main()
