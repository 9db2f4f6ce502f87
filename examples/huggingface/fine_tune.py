"""Fine-tunes a Hugging Face CTC model, such as wav2vec 2.0, on sternway's loss."""

from __future__ import annotations

import argparse
import random
from pathlib import Path

import soundfile
import soxr
import torch
import transformers

import sternway.torch

Clip = tuple[Path, str]
PADDING_LABEL = -100  # what transformers leaves out of a loss


def read_clips(table: Path) -> list[Clip]:
    """Each line has an audio file, relative to the table, then a tab and the transcript."""
    clips = []
    for line in filter(str.strip, table.read_text(encoding="utf-8").splitlines()):
        name, _, text = line.partition("\t")
        if not text or not (table.parent / name).is_file():
            raise ValueError(f"{line!r} is not an audio file, a tab and a transcript")
        clips.append((table.parent / name, text))
    if not clips:
        raise ValueError("it lists no clips")
    return clips


def make_batch(clips: list[Clip], processor: transformers.ProcessorMixin) -> transformers.BatchFeature:
    """The model's arguments: padded mono audio at its own rate, and padded labels."""
    rate = processor.feature_extractor.sampling_rate
    sounds = [soundfile.read(audio, dtype="float32", always_2d=True) for audio, _ in clips]
    samples = [soxr.resample(sound.mean(axis=1), own_rate, rate) for sound, own_rate in sounds]
    batch = processor.feature_extractor(samples, sampling_rate=rate, padding=True, return_tensors="pt")
    texts = [text for _, text in clips]
    tokens = processor.tokenizer(texts, padding=True, return_attention_mask=True, return_tensors="pt")
    batch["labels"] = tokens.input_ids.masked_fill(tokens.attention_mask == 0, PADDING_LABEL)
    return batch


@torch.no_grad()
def evaluate(model: transformers.PreTrainedModel, batch: transformers.BatchFeature) -> float:
    """The loss without dropout or masking, so that two calls can be compared."""
    return float(model.eval()(**batch).loss)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("clips", type=Path, help="a file with an audio file, a tab and a transcript per line")
    parser.add_argument("output", type=Path, help="the folder for the tuned model")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=100, help="training steps")
    parser.add_argument("--batch", type=int, default=4, help="clips per step")
    parser.add_argument("--learning-rate", type=float, default=1e-5, help="AdamW's step size")
    parser.add_argument("--device", default="cpu", help="PyTorch's name of a device")
    options = parser.parse_args()
    if min(options.steps, options.batch) < 1:
        parser.error("--steps and --batch must be at least 1")
    try:
        clips = read_clips(options.clips)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {options.clips}: {error}")

    transformers.set_seed(0)
    processor = transformers.AutoProcessor.from_pretrained(options.model)
    model = transformers.AutoModelForCTC.from_pretrained(
        options.model,
        ctc_loss_reduction="mean",
        ctc_zero_infinity=True,
        # Masking needs a learned vector, which the default model's checkpoint lacks.
        apply_spec_augment=False,
    ).to(options.device)
    model.freeze_feature_encoder()
    optimiser = torch.optim.AdamW(model.parameters(), lr=options.learning_rate)
    first_batch = make_batch(clips[: options.batch], processor).to(options.device)

    print(f"first batch, PyTorch's loss:  {evaluate(model, first_batch):.5f}")
    with sternway.torch.patch():  # the only line that a training program needs
        print(f"first batch, sternway's loss: {evaluate(model, first_batch):.5f}")
        model.train()
        for step in range(1, options.steps + 1):
            batch = make_batch(random.sample(clips, min(options.batch, len(clips))), processor)
            loss = model(**batch.to(options.device)).loss
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            print(f"step {step}: {loss.item():.5f}", flush=True)
        print(f"first batch, after training:  {evaluate(model, first_batch):.5f}")

    model.save_pretrained(options.output)
    processor.save_pretrained(options.output)


if __name__ == "__main__":
    main()
