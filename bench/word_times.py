"""The error of word times against TIMIT's boundaries, which people placed.

    python bench/word_times.py FOLDER [--cache FOLDER]

FOLDER holds SPEAKER_UTTERANCE.wav and .wrd files. The default model's rule is fitted to them, so the figure
to quote is that of the first row, where each speaker is timed by the rule that best fits the others.
"""

import argparse
import dataclasses
import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sternway import speech
from sternway.speech import timing

RATE = 16_000
RULES = [
    timing.Rule(lag=lag, longest_join=0.25, share=share, lead=0, tail=tail)
    for lag, share, tail in itertools.product(
        (0.01, 0.015, 0.02, 0.025), (0.5, 0.55, 0.6, 0.65), (0.09, 0.11, 0.13)
    )
]


class Utterance(NamedTuple):
    emissions: speech.Emissions
    text: str
    # [words, 2], in seconds.
    truth: np.ndarray


def read_utterances(folder: Path, cache: Path) -> dict[str, Utterance]:
    aligner, utterances = speech.Aligner(), {}
    cache.mkdir(parents=True, exist_ok=True)
    for recording in speech.find_recordings(folder):
        saved = cache / f"{recording.audio.stem}.npy"
        if not saved.exists():
            speech.save_emissions(aligner.model.listen(recording.audio), saved)
        rows = [line.split() for line in recording.audio.with_suffix(".wrd").read_text().splitlines()]
        truth = np.array([row[:2] for row in rows], float) / RATE
        utterances[recording.stem] = Utterance(
            speech.load_emissions(saved), " ".join(row[2] for row in rows), truth
        )
    return utterances


def word_times(utterance: Utterance, *, raw_times: bool = False) -> np.ndarray:
    words = speech.Aligner().align(utterance.emissions, utterance.text, raw_times=raw_times).words
    return np.array([(word.start, word.end) for word in words])


def without_model_name(utterance: Utterance) -> Utterance:
    return utterance._replace(emissions=dataclasses.replace(utterance.emissions, model=None))


def times_by_rule(utterances: list[Utterance]) -> np.ndarray:
    """[rules, words, 2]"""
    times = []
    for each in utterances:
        spans = (word_times(each, raw_times=True) * each.emissions.frame_rate).round().astype(int).tolist()
        times.append([timing.intervals_of(spans, each.emissions, rule) for rule in RULES])
    return np.concatenate(times, axis=1)


def row(name: str, found: np.ndarray, truth: np.ndarray) -> str:
    errors = 1000 * np.abs(found - truth)
    length = np.diff(found).sum() / np.diff(truth).sum()
    cells = [f"{errors.mean():.1f} ms", f"{np.median(errors):.0f} ms", f"{(errors <= 50).mean():.0%}"]
    return f"| {name} | {' | '.join(cells)} | {length:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / "build/bench-cache/timit")
    options = parser.parse_args()
    warnings.simplefilter("ignore", speech.SpeechWarning)

    named = read_utterances(options.folder, options.cache)
    utterances = list(named.values())
    truth = np.concatenate([each.truth for each in utterances])
    speakers = np.array([name.split("_")[0] for name, each in named.items() for _ in each.truth])
    times = times_by_rule(utterances)
    errors = np.abs(times - truth).sum(axis=2)
    unseen = np.empty_like(truth)
    for speaker in set(speakers):
        own = speakers == speaker
        unseen[own] = times[errors[:, ~own].sum(axis=1).argmin(), own]

    print(f"{len(set(speakers))} speakers, {len(utterances)} utterances, {len(truth)} words")
    print(f"The best fit to all is {RULES[errors.sum(axis=1).argmin()]}\n")
    print("| times | mean error | median | within 50 ms | words' length |\n|---|---|---|---|---|")
    print(row("the default model's rule, fitted without the speaker", unseen, truth))
    for name, found in {
        "the same rule as shipped": [word_times(each) for each in utterances],
        "the neutral rule": [word_times(without_model_name(each)) for each in utterances],
        "`--raw-times`": [word_times(each, raw_times=True) for each in utterances],
    }.items():
        print(row(name, np.concatenate(found), truth))


if __name__ == "__main__":
    main()
