"""The error of word times against TIMIT's boundaries, which people placed.

    python bench/word_times.py FOLDER [--cache FOLDER] [--fit]

FOLDER holds SPEAKER_UTTERANCE.wav and .wrd files. The speakers of dialect regions 1 and 3 serve to fit the
default model's rule, and the figures to quote are those of the others.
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
from sternway.speech.emissions import Span

RATE = 16_000
FITTING_SPEAKERS = ("dr1", "dr3")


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


def fit(utterances: list[Utterance]) -> timing.Rule:
    """The rule with the least mean error, on a grid."""
    frames: list[list[Span]] = [
        (word_times(each, raw_times=True) * each.emissions.frame_rate).round().astype(int).tolist()
        for each in utterances
    ]
    truth = np.concatenate([each.truth for each in utterances])

    def error(rule: timing.Rule) -> float:
        times = [
            timing.intervals_of(spans, each.emissions, rule)
            for spans, each in zip(frames, utterances, strict=True)
        ]
        return float(np.abs(np.concatenate(times) - truth).mean())

    grid = itertools.product(
        (0.015, 0.025, 0.035, 0.045),
        (0.21, 0.25, 0.29, 0.33),
        (0.5, 0.6, 0.7, 0.8),
        (0, 0.02, 0.04),
        (0.09, 0.12, 0.15),
    )
    return min(itertools.starmap(timing.Rule, grid), key=error)


def row(name: str, times: list[np.ndarray], utterances: list[Utterance]) -> str:
    found, truth = np.concatenate(times), np.concatenate([each.truth for each in utterances])
    errors = 1000 * np.abs(found - truth)
    length = np.diff(found).sum() / np.diff(truth).sum()
    cells = [f"{errors.mean():.1f} ms", f"{np.median(errors):.0f} ms", f"{(errors <= 50).mean():.0%}"]
    return f"| {name} | {' | '.join(cells)} | {length:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / "build/bench-cache/timit")
    parser.add_argument(
        "--fit", action="store_true", help="also print the best rule for the fitting speakers"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", speech.SpeechWarning)

    utterances = read_utterances(options.folder, options.cache)
    fitting = [each for name, each in utterances.items() if name.startswith(FITTING_SPEAKERS)]
    others = [each for name, each in utterances.items() if not name.startswith(FITTING_SPEAKERS)]
    if options.fit:
        print(fit(fitting))
    for title, group in [("Fitting speakers", fitting), ("Other speakers", others)]:
        if group:
            print(f"\n{title}: {len(group)} utterances, {sum(len(each.truth) for each in group)} words\n")
            print("| times | mean error | median | within 50 ms | words' length |\n|---|---|---|---|---|")
            print(row("the default model's rule", [word_times(each) for each in group], group))
            print(row("the neutral rule", [word_times(without_model_name(each)) for each in group], group))
            print(row("`--raw-times`", [word_times(each, raw_times=True) for each in group], group))


if __name__ == "__main__":
    main()
