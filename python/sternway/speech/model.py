"""Hugging Face CTC models."""

import hashlib
import logging
import os
import sys
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sternway.speech.audio import Audio, Samples
from sternway.speech.chunking import Stride, run_in_windows
from sternway.speech.emissions import Emissions, Scores, collect, frames_within, normalise
from sternway.speech.errors import SpeechError, first_line, require
from sternway.speech.inputs import FileName
from sternway.speech.languages import choose_language
from sternway.speech.progress import Report, ignore
from sternway.speech.vocabulary import Vocabulary

DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
# Of its last layer's weights. A copy in a folder is known by this, and gets the same word times.
DEFAULT_HEAD_SHA256 = "096f56f9a4f315337f060d1238d9f47714f1ace23a5f71cf0371026d834e0e31"
# More than the first frame of any model needs, and more than any model's stride.
SHORTEST_SECONDS = 0.25


@contextmanager
def model_errors(doing: str) -> Iterator[None]:
    """These libraries raise errors of every type, and log pages about models that are in good order."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (SpeechError, MemoryError):
        raise
    except Exception as error:
        raise SpeechError(f"cannot {doing}: {first_line(error)}") from error
    finally:
        logging.disable(before)


class Model:
    """A CTC model of transformers, by name or folder. Code that comes with it is never run.

    `language` chooses the adapter and vocabulary of a multilingual model, and says how numbers are read.
    """

    def __init__(
        self, name: FileName = DEFAULT_MODEL, *, device: str = "cpu", language: str | None = None
    ) -> None:
        self.name = name = os.fspath(name)
        self.language = language
        is_path = os.path.exists(name) or os.path.isabs(name) or name.startswith(".")
        if is_path and not os.path.isfile(os.path.join(name, "config.json")):
            raise SpeechError(f"cannot load the model {name}: it is not a folder with a config.json")
        with model_errors(f"load the model {name}"):
            self._torch = require("torch", "running a model")
            transformers = require("transformers", "running a model")
            if sys.stderr is None or not sys.stderr.isatty():
                transformers.logging.disable_progress_bar()
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if type(config) not in transformers.MODEL_FOR_CTC_MAPPING:
                raise SpeechError(f"{name} is a {config.model_type} model, not a CTC model")
            self._network, loading = transformers.AutoModelForCTC.from_pretrained(
                name, config=config, trust_remote_code=False, output_loading_info=True
            )
            # Missing weights are filled at random. The mask's embedding serves only in training.
            missing = sorted(key for key in loading["missing_keys"] if "masked_spec_embed" not in key)
            if missing:
                raise SpeechError(f"{name} is not trained for CTC: it has no weights for {missing[0]}")
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            self._rate: int = self._extractor.sampling_rate
            self.vocabulary = self._load_vocabulary(
                transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            )
            self._network = self._network.to(self._torch.float32).eval()
            self._known_as = DEFAULT_MODEL if self._is_default() else name
        with model_errors(f"use the device {device}"):
            self._network = self._network.to(device)

    def listen(self, audio: Audio | FileName, progress: Report = ignore) -> Emissions:
        """The model's output for a recording of any length."""
        audio = audio if isinstance(audio, Audio) else Audio(audio)
        stride, blocks = self._stride, audio.blocks(self._rate, progress)
        scores = collect(run_in_windows(self._forward, blocks, self._rate, stride, self.vocabulary.blank))
        frame_rate = self._rate * stride.frames / stride.samples
        duration = audio.duration()
        scores = scores[: frames_within(duration, frame_rate)]
        if not len(scores):
            raise SpeechError(f"{audio.name} is too short: it lasts under a millisecond")
        return Emissions(
            scores, self.vocabulary, frame_rate, duration, audio.name, self._known_as, self.language
        )

    def folder_with_lm(self) -> Path | None:
        """The model's local folder, if that has a `language_model` folder. One on the hub is downloaded."""
        if os.path.isdir(self.name):
            return Path(self.name) if os.path.isdir(os.path.join(self.name, "language_model")) else None
        with model_errors(f"load the language model of {self.name}"):
            hub = require("huggingface_hub", "running a model")
            try:
                hub.hf_hub_download(self.name, "language_model/attrs.json")
            except hub.errors.EntryNotFoundError:
                return None
            return Path(hub.snapshot_download(self.name, allow_patterns="language_model/*"))

    def _is_default(self) -> bool:
        head = self._network.state_dict().get("lm_head.weight")
        return head is not None and hashlib.sha256(head.numpy().tobytes()).hexdigest() == DEFAULT_HEAD_SHA256

    def _load_vocabulary(self, tokenizer: Any) -> Vocabulary:
        config = self._network.config
        # Most models train with the padding token as the blank.
        blank = getattr(config, "blank_token_id", None)
        blank = config.pad_token_id if blank is None else blank
        # MMS has a vocabulary, and an adapter with its own last layer, for each language.
        if getattr(tokenizer, "target_lang", None):
            self.language = choose_language(self.language, tokenizer.vocab, self.name)
            if len(tokenizer.vocab) > 1:
                tokenizer.set_target_lang(self.language)
                self._network.load_adapter(self.language)
                blank = tokenizer.encoder.get(str(tokenizer.pad_token), blank)
        if blank is None or not 0 <= blank < config.vocab_size:
            raise SpeechError(f"{self.name} gives {blank} as its blank or padding token, which is no class")

        # An added token may have been given the class of a letter, so the model's own tokens come last.
        own = getattr(tokenizer, "encoder", None) or tokenizer.get_vocab()
        added = tokenizer.get_added_vocab()
        entries = [*added.items(), *sorted(own.items(), key=lambda entry: entry[0] not in added)]
        listed = {index: token for token, index in entries}
        # transformers 5 loads a saved delimiter into this table, and leaves the attribute at its default.
        saved = tokenizer.init_kwargs.get("model_specific_special_tokens") or {}
        delimiter = saved.get("word_delimiter_token") or getattr(tokenizer, "word_delimiter_token", "|")
        return Vocabulary(
            [listed.get(index, "") for index in range(config.vocab_size)], blank, str(delimiter)
        )

    def _forward(self, samples: Samples) -> Scores:
        samples = np.pad(samples, (0, max(round(SHORTEST_SECONDS * self._rate) - len(samples), 0)))
        with model_errors(f"run the model {self.name}"), self._torch.inference_mode():
            inputs = self._extractor(samples, sampling_rate=self._rate, return_tensors="pt")
            logits = self._network(**inputs.to(self._network.device)).logits[0].cpu().numpy()
        return normalise(logits, f"the output of {self.name}")

    @cached_property
    def _stride(self) -> Stride:
        config = self._network.config
        on_waveform = self._network.main_input_name == "input_values"
        if (
            on_waveform
            and hasattr(config, "inputs_to_logits_ratio")
            and not getattr(config, "add_adapter", 0)
        ):
            return Stride(config.inputs_to_logits_ratio)

        # The others state no ratio, or one that leaves out their features or adapter. An estimate would
        # drift, so this finds the very samples at which the output grows, twice running.
        shortest = round(SHORTEST_SECONDS * self._rate)
        noise = np.random.default_rng(0).normal(0, 0.1, 3 * shortest).astype(np.float32)

        @cache
        def frames(length: int) -> int:
            return len(self._forward(noise[:length]))

        def next_growth(length: int) -> int:
            return length + bisect_right(range(length, length + shortest), frames(length), key=frames)

        first = next_growth(shortest)
        second = next_growth(first)
        if frames(second) == frames(first):
            raise SpeechError(f"cannot find the frame rate of {self.name}: it must be 4 per second or more")
        return Stride(second - first, frames(second) - frames(first))
