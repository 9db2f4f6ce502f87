"""N-gram models as dictionaries, and decoding by enumeration. It shares no code with the library."""

import itertools
import math
from collections import defaultdict

import numpy as np


class Model:
    """`entries` maps an n-gram to its log10 probability and back-off weight."""

    def __init__(self, entries):
        self.entries = entries
        self.order = max(map(len, entries))
        self.words = [ngram[0] for ngram in entries if len(ngram) == 1]

    @classmethod
    def random(cls, words, order, seed, sentences=30, unknown=True):
        """The n-grams of random sentences, with random weights."""
        random = np.random.default_rng(seed)
        ngrams = {(word,) for word in [*words, "<s>", "</s>", *["<unk>"] * unknown]}
        for _ in range(sentences):
            sentence = ["<s>", *map(str, random.choice(words, order + 1)), "</s>"]
            for n in range(2, order + 1):
                ngrams |= {tuple(sentence[i : i + n]) for i in range(len(sentence) - n + 1)}

        def weights(ngram):
            has_backoff = len(ngram) < order and ngram[-1] != "</s>" and random.random() < 0.8
            return round(random.uniform(-3, -0.1), 4), round(random.uniform(-1, 0.2), 4) if has_backoff else 0

        return cls({ngram: weights(ngram) for ngram in sorted(ngrams)})

    def arpa(self):
        orders = range(1, self.order + 1)
        lines = ["\\data\\", *(f"ngram {n}={sum(len(ngram) == n for ngram in self.entries)}" for n in orders)]
        for n in orders:
            lines += ["", f"\\{n}-grams:"]
            for ngram, (probability, backoff) in self.entries.items():
                if len(ngram) == n:
                    lines.append(f"{probability}\t{' '.join(ngram)}" + (f"\t{backoff}" if backoff else ""))
        return "\n".join([*lines, "", "\\end\\", ""])

    def write(self, path):
        path.write_text(self.arpa(), "utf-8")
        return path

    def word_score(self, history, word, unlisted):
        if (*history, word) in self.entries:
            return self.entries[(*history, word)][0]
        if not history:
            return unlisted
        return self.entries.get(history, (0, 0))[1] + self.word_score(history[1:], word, unlisted)

    def score(self, words, bos=True, eos=True, unlisted=-100):
        """`unlisted` is the probability of <unk>, if the model lacks that."""
        words = ["<s>"] * bos + list(words) + ["</s>"] * eos
        words = tuple(word if (word,) in self.entries else "<unk>" for word in words)
        return sum(
            self.word_score(words[max(i - self.order + 1, 0) : i], words[i], unlisted)
            for i in range(bos, len(words))
        )


def texts_of(log_probs, labels):
    """By text: the log of its probability, and its most probable path. Class 0 is the blank."""
    paths = defaultdict(list)
    for path in itertools.product(range(len(labels)), repeat=len(log_probs)):
        text = "".join(labels[label] for label, _ in itertools.groupby(path)).replace("▁", " ")
        paths[" ".join(text.split())].append((sum(map(list.__getitem__, log_probs, path)), path))
    return {
        text: (math.log(sum(math.exp(score) for score, _ in scored)), max(scored)[1])
        for text, scored in paths.items()
    }


def words_on(path, log_probs, labels, by_character):
    """(text, start, end, confidence) for each word of a path."""
    words, is_open = [], False
    for label, run in itertools.groupby(range(len(path)), path.__getitem__):
        frames = list(run)
        peak = math.exp(max(log_probs[frame][label] for frame in frames))
        for character in labels[label]:
            if character not in " ▁":
                text, start, _, confidence = words.pop() if is_open else ("", frames[0], 0, 1)
                words.append((text + character, start, frames[-1] + 1, min(confidence, peak)))
            is_open = character not in " ▁" and not by_character
    return words


def is_made_of(text, words):
    return not text or any(text.startswith(word) and is_made_of(text[len(word) :], words) for word in words)


def text_score(text, model, by_character, allowed, hotwords, alpha, beta, unk_score_offset, score_boundary):
    """All of the score but the acoustics, as the manual defines it. None if the text is not allowed."""

    def units_of(phrase):
        return list(phrase.replace(" ", "")) if by_character else phrase.split()

    if allowed and not all(
        is_made_of(run, allowed) if by_character else run in allowed for run in text.split()
    ):
        return None
    units = units_of(text)
    phrases = [(units_of(phrase), weight) for phrase, weight in hotwords.items()]
    score = sum(
        weight
        for phrase, weight in phrases
        for i in range(len(units))
        if units[i : i + len(phrase)] == phrase
    )
    if model is None:
        return score

    log10 = model.score(units, score_boundary, score_boundary, unlisted=-3)
    for end, unit in enumerate(units, 1):
        is_hot = any(
            weight > 0 and units[start:end] == phrase[: end - start]
            for phrase, weight in phrases
            for start in range(end)
        )
        if unit not in model.words:
            characters = 10 if by_character else min(len(unit), 4) if is_hot or allowed else len(unit)
            log10 += unk_score_offset * characters / 10
    return score + alpha * math.log(10) * log10 + beta * len(units)


def spoken(text, labels, doubt=None):
    """Scores that spell a text of single-character labels, each followed by a blank.

    `doubt` maps a place in the text to a rival character and the probability that it takes.
    """
    probabilities = np.full((2 * len(text), len(labels)), 1e-12)
    probabilities[1::2, 0] = 1
    for place, character in enumerate(text):
        rival, share = (doubt or {}).get(place, (character, 0))
        probabilities[2 * place, labels.index(rival)] = share
        probabilities[2 * place, labels.index(character)] = 1 - share
    return np.log(probabilities).astype(np.float32)
