"""Hugging Face CTC models."""

import logging
import os
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from sternway._cli.audio import Audio, Samples
from sternway._cli.chunking import Stride, run_in_windows
from sternway._cli.emissions import Emissions, Scores, frames_within, normalise
from sternway._cli.messages import Failure, first_line, require
from sternway._cli.progress import Report, ignore
from sternway._cli.vocabulary import Vocabulary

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
    except (Failure, MemoryError):
        raise
    except Exception as error:
        raise Failure(f"cannot {doing}: {first_line(error)}") from error
    finally:
        logging.disable(before)


class Model:
    def __init__(self, name: str, device: str, show_download: bool = False) -> None:
        self._name = name
        is_path = os.path.exists(name) or os.path.isabs(name) or name.startswith(".")
        if is_path and not os.path.isfile(os.path.join(name, "config.json")):
            raise Failure(f"cannot load the model {name}: it is not a folder with a config.json")
        with model_errors(f"load the model {name}"):
            self._torch = require("torch", "running a model")
            transformers = require("transformers", "running a model")
            if not show_download:
                transformers.logging.disable_progress_bar()
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if type(config) not in transformers.MODEL_FOR_CTC_MAPPING:
                raise Failure(f"{name} is a {config.model_type} model, not a CTC model")
            self._network, loading = transformers.AutoModelForCTC.from_pretrained(
                name, config=config, trust_remote_code=False, output_loading_info=True
            )
            # Missing weights are filled at random. The mask's embedding serves only in training.
            missing = sorted(key for key in loading["missing_keys"] if "masked_spec_embed" not in key)
            if missing:
                raise Failure(f"{name} is not trained for CTC: it has no weights for {missing[0]}")
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._rate: int = self._extractor.sampling_rate
            # All CTC models of transformers train with the padding token as the blank.
            self._blank: int = config.pad_token_id
            if self._blank is None or not 0 <= self._blank < config.vocab_size:
                raise Failure(f"the pad_token_id of {name} is {self._blank}, but must be the blank's class")
        with model_errors(f"use the device {device}"):
            self._network = self._network.to(device, self._torch.float32).eval()

    def run(self, audio: Audio, progress: Report = ignore) -> Emissions:
        stride = self._stride()
        blocks = audio.blocks(self._rate, progress)
        log_probs = run_in_windows(self._forward, blocks, self._rate, stride, self._blank)
        frame_rate = self._rate * stride.frames / stride.samples
        duration = audio.duration()
        log_probs = log_probs[: frames_within(duration, frame_rate)]
        if not len(log_probs):
            raise Failure(f"{audio.path} is too short: it lasts under a millisecond")
        return Emissions(log_probs, self._vocabulary(log_probs.shape[1]), frame_rate, duration, audio.path)

    def _vocabulary(self, classes: int) -> Vocabulary:
        listed = {index: token for token, index in self._tokenizer.get_vocab().items()}
        # transformers 5 loads a saved delimiter into this table, and leaves the attribute at its default.
        saved = self._tokenizer.init_kwargs.get("model_specific_special_tokens") or {}
        delimiter = saved.get("word_delimiter_token") or getattr(self._tokenizer, "word_delimiter_token", "|")
        return Vocabulary([listed.get(index, "") for index in range(classes)], self._blank, str(delimiter))

    def _forward(self, samples: Samples) -> Scores:
        samples = np.pad(samples, (0, max(round(SHORTEST_SECONDS * self._rate) - len(samples), 0)))
        with model_errors(f"run the model {self._name}"), self._torch.inference_mode():
            inputs = self._extractor(samples, sampling_rate=self._rate, return_tensors="pt")
            logits = self._network(**inputs.to(self._network.device)).logits[0].cpu().numpy()
        return normalise(logits, f"the output of {self._name}")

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
            raise Failure(f"cannot find the frame rate of {self._name}: it must be 4 per second or more")
        return Stride(second - first, frames(second) - frames(first))
