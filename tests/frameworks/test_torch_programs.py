"""sternway.torch in whole programs: threads and forks, two processes, and a real model."""

import contextlib

import librivox
import pytest
import soundfile
import torch
import transformers

import sternway.torch as swt


def test_shares_pytorchs_threads_and_survives_a_fork(run_python):
    assert run_python("torch_threads.py") == "ok\n"


def test_two_processes_give_the_gradient_of_the_joined_batch(run_python, tmp_path):
    output = run_python("torch_ddp.py", tmp_path / "store")
    assert sorted(output.splitlines()) == ["rank 0 agrees", "rank 1 agrees"]


def shortest_clips(count):
    """(samples, transcript) pairs."""
    clips = [(soundfile.read(audio, dtype="float32")[0], text.upper()) for audio, text in librivox.clips()]
    return sorted(clips, key=lambda clip: len(clip[0]))[:count]


def test_fine_tuning_wav2vec2_gives_the_same_losses_under_patch():
    audio, texts = map(list, zip(*shortest_clips(2), strict=True))
    processor = transformers.Wav2Vec2Processor.from_pretrained(librivox.MODEL)
    inputs = processor.feature_extractor(
        audio, sampling_rate=librivox.RATE, padding=True, return_tensors="pt"
    )
    tokens = processor.tokenizer(texts, padding=True, return_tensors="pt")
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)

    def fine_tune(scope):
        model = transformers.Wav2Vec2ForCTC.from_pretrained(librivox.MODEL, apply_spec_augment=False).train()
        # A backward pass through the lower layers would take most of the time and test only PyTorch.
        model.requires_grad_(False).freeze_feature_encoder()
        trained = torch.nn.ModuleList([*model.wav2vec2.encoder.layers[-3:], model.lm_head]).requires_grad_()
        optimiser = torch.optim.SGD(trained.parameters(), lr=1e-4)
        losses = []
        with scope():
            for _ in range(3):
                transformers.set_seed(0)  # the same dropout, so that only training moves the loss
                loss = model(inputs.input_values, labels=labels).loss
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                losses.append(loss.item())
        return losses, loss.grad_fn.name()

    expected, their_node = fine_tune(contextlib.nullcontext)
    actual, our_node = fine_tune(swt.patch)
    assert "FusedCtcLoss" in our_node
    assert "FusedCtcLoss" not in their_node
    # PyTorch's float32 CTC is good to about 1e-5 here, and two updates of the weights magnify that.
    assert actual == pytest.approx(expected, rel=1e-3)
    assert actual[-1] < 0.95 * actual[0]
