import json
from dataclasses import dataclass

import pytest

from recordings import write_speech
from sternway._cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def times(self):
        return [(word["word"], word["start"], word["end"]) for word in self.json()["words"]]

    def refusal(self):
        """The message of a run that must fail with one line and no output."""
        assert self.status != 0
        assert self.out == ""
        assert self.err.startswith("sternway: error: ")
        assert self.err.count("\n") == 1, self.err
        return self.err


@pytest.fixture
def sternway(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capfd.readouterr())

    return run


@pytest.fixture
def align(sternway, tmp_path):
    """Aligns a text, as str or bytes, with made-up emissions of `said`: see `write_speech`."""

    def run(said, text, *flags, **speech):
        (tmp_path / "text.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return sternway("align", "audio.wav", "text.txt", *write_speech(said, **speech), *flags)

    return run
