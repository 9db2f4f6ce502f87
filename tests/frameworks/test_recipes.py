"""The recipes for Hugging Face and PaddleOCR, on tiny models."""

import json
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
import pytest
import soundfile
import torch
import transformers

EXAMPLES = Path(__file__).parents[2] / "examples"

# Uses the layer as PaddleOCR's recognisers do: on transposed logits, with lengths that it makes itself.
OCR_PROGRAM = """
import sys

import paddle
from paddle import nn

paddle.seed(0)
head, ctc = nn.Linear(8, 30), nn.CTCLoss(blank=0, reduction="none")
optimiser = paddle.optimizer.SGD(0.1, parameters=head.parameters())
features, labels = paddle.randn([2, 12, 8]), paddle.to_tensor([[3, 3, 9], [7, 1, 0]], dtype="int32")
for _ in range(int(sys.argv[2])):
    logits = head(features).transpose([1, 0, 2])
    loss = ctc(logits, labels, paddle.to_tensor([12, 12]), paddle.to_tensor([3, 2])).mean()
    loss.backward()
    optimiser.step()
    optimiser.clear_grad()
    print("trained on", loss.item())
"""


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a script in this process, which has the frameworks loaded, and returns its output."""
    monkeypatch.setattr(paddle.nn, "CTCLoss", paddle.nn.CTCLoss)  # restored after the test
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_script(*command):
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        runpy.run_path(sys.argv[0], run_name="__main__")
        return capsys.readouterr().out

    return run_script


def numbers_after(words, output):
    return [float(number) for number in re.findall(rf"{words} +([\d.]+)", output)]


def save_tiny_wav2vec2(folder):
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3, "|": 4, "A": 5, "B": 6}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(vocabulary))
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.set_seed(0)
    config = transformers.Wav2Vec2Config(vocab_size=7, conv_dim=[8] * 7, **sizes)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)


def test_fine_tuning_starts_at_pytorchs_loss_and_lowers_it(run, tmp_path):
    save_tiny_wav2vec2(tmp_path)
    noise = np.random.default_rng(0).uniform(-1, 1, (8000, 2))
    soundfile.write(tmp_path / "stereo.wav", noise, 8000)
    soundfile.write(tmp_path / "mono.wav", noise[:, 0], 16000)
    (tmp_path / "clips.tsv").write_text("stereo.wav\tABBA AB\nmono.wav\tB\n")
    options = ["--model", tmp_path, "--steps", 5, "--learning-rate", 0.01]
    with mock.patch("torch.ctc_loss", wraps=torch.ctc_loss) as pytorchs_kernel:
        output = run(
            EXAMPLES / "huggingface/fine_tune.py", tmp_path / "clips.tsv", tmp_path / "out", *options
        )
    assert pytorchs_kernel.call_count == 1  # for the comparison, and not in training
    [before] = numbers_after("PyTorch's loss:", output)
    assert numbers_after("sternway's loss:", output) == pytest.approx([before], rel=1e-5)
    assert numbers_after("after training:", output)[0] < 0.9 * before
    transformers.AutoProcessor.from_pretrained(tmp_path / "out")
    transformers.AutoModelForCTC.from_pretrained(tmp_path / "out")


@pytest.mark.parametrize("flags", [[], ["--compare"]])
def test_a_launched_paddle_program_trains_as_it_does_alone(run, tmp_path, flags):
    program = tmp_path / "train.py"
    program.write_text(OCR_PROGRAM)
    alone = numbers_after("trained on", run(program, "--steps", 4))
    with mock.patch("paddle.nn.functional.ctc_loss", wraps=paddle.nn.functional.ctc_loss) as paddles_kernel:
        output = run(EXAMPLES / "ocr/launch.py", *flags, program, "--steps", 4)
    assert len(alone) == 4
    assert paddles_kernel.call_count == (4 if flags else 0)
    assert numbers_after("trained on", output) == pytest.approx(alone, rel=1e-4)
    if flags:
        assert numbers_after("sternway", output) == pytest.approx(alone, rel=1e-4)
        assert numbers_after("Paddle", output) == pytest.approx(alone, rel=1e-4)
