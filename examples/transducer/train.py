"""Trains a character-level transducer on spoken digits, and compares the joint loss with torchaudio's."""

import argparse
import random
from pathlib import Path

import soundfile
import torch
import torchaudio
from torch import Tensor

import speech
import sternway.torch
from costs import compare
from model import BLANK, Transducer
from speech import Batch

BATCH_SIZE, MOST_WORDS = 16, 8


def joint_loss(model: Transducer, batch: Batch) -> Tensor:
    (encoded, frames), predicted = model.encode(batch), model.predict(batch.targets)
    return sternway.torch.joint_rnnt_loss(
        encoded, predicted, model.joiner, batch.targets, frames, batch.labels, blank=BLANK
    )


def torchaudio_loss(model: Transducer, batch: Batch) -> Tensor:
    (encoded, frames), predicted = model.encode(batch), model.predict(batch.targets)
    logits = model.joiner(encoded[:, :, None], predicted[:, None])
    loss: Tensor = torchaudio.functional.rnnt_loss(logits, batch.targets, frames, batch.labels, blank=BLANK)
    return loss


def train(model: Transducer, corpus: speech.Corpus, steps: int, rng: random.Random) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps + 1, pct_start=0.15)
    model.train()
    for step in range(1, steps + 1):
        # Short utterances come first, since their alignment is the easier to find.
        words = rng.randint(1, min(MOST_WORDS, 2 + step // 40))
        loss = joint_loss(model, speech.training_batch(corpus, BATCH_SIZE, words, rng)) / words
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % 100 == 0 or step == steps:
            print(f"step {step:5}: loss per word {loss.item():.3f}", flush=True)


def word_error_rate(model: Transducer, batches: list[Batch]) -> float:
    model.eval()
    errors = words = 0
    for batch in batches:
        for said, heard in zip(batch.texts, model.transcribe(batch), strict=True):
            errors += torchaudio.functional.edit_distance(said.split(), heard.split())
            words += len(said.split())
    return errors / words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="a folder of recordings; without it, synthetic speech"
    )
    parser.add_argument("--steps", type=int, default=800, help="training steps")
    parser.add_argument("--timed-steps", type=int, default=10, help="steps with each loss in a comparison")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.steps, options.timed_steps) < 1:
        parser.error("--steps and --timed-steps must be at least 1")
    rng = random.Random(options.seed)
    torch.manual_seed(options.seed)
    try:
        training, test = speech.read_recordings(options.data) if options.data else speech.synthesise(rng)
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        parser.error(str(error))

    model = Transducer()
    losses = {"joiner and torchaudio": torchaudio_loss, "joint_rnnt_loss": joint_loss}
    batches = [
        speech.training_batch(training, BATCH_SIZE, MOST_WORDS, rng) for _ in range(options.timed_steps)
    ]
    compare("Before training", model, losses, batches)
    train(model, training, options.steps, rng)
    compare("After training", model, losses, batches)
    print(f"word error rate: {word_error_rate(model, speech.test_batches(test, MOST_WORDS, rng)):.2%}")


if __name__ == "__main__":
    main()
