"""The command as a process: flags, files, signals, pipes and terminals."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sternway as sw
from recordings import EMISSIONS

COMMAND = (sys.executable, "-m", "sternway")
ALIGN = ("align", "audio.wav", "text.txt", *EMISSIONS)
EXTRA = (
    "av",
    "chardet",
    "langcodes",
    "matplotlib",
    "pysubs2",
    "rich",
    "torch",
    "transformers",
    "unicode_rbnf",
)


@pytest.fixture(autouse=True)
def files(align, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(sw.__file__).parents[1].absolute()))
    assert align("_CAFE_", "café").status == 0


def run(*arguments, before="pass", **options):
    """Runs the command in a new process, after the given statement."""
    program = f"import sys; {before}; from sternway._cli import run; run()"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120} | options
    return subprocess.run([sys.executable, "-c", program, *arguments], encoding="utf-8", **options)


def without(*modules):
    return f"sys.modules.update(dict.fromkeys({modules}))"


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_info_needs_no_extra():
    lines = run("info", before=without(*EXTRA), check=True).stdout.splitlines()
    fields = dict(line.split(": ") for line in lines[:5])
    assert int(fields.pop("threads")) > 0
    assert fields.pop("devices").split()[0] == "cpu"
    assert fields.pop("version") == sw.__version__
    assert fields.pop("instruction set") == sw.instruction_set()
    rows = [[cell.split() for cell in line.split("  ") if cell] for line in lines[6:]]
    listed = [
        (op, backend, a, b) for (backend,), (op,), layouts, dtypes in rows for a in layouts for b in dtypes
    ]
    assert len(listed) == int(fields["kernels"])
    assert {row for row in listed if row[1] == "cpu"} == {k for k in sw.kernels() if k.backend == "cpu"}


def test_emissions_need_no_torch_and_output_is_utf8_in_any_locale():
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "LC_ALL": "C"}
    arguments = ("align", "audio.wav", "-", *EMISSIONS)
    done = run(*arguments, before=without("torch", "transformers"), input="Café!", env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["words"][0]["word"] == "Café!"


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("av", ALIGN),
        ("chardet", ALIGN),
        ("pysubs2", ALIGN),
        ("torch", ALIGN[:3]),
        ("matplotlib", (*ALIGN, "--plot", "a.png")),
    ],
)
def test_a_missing_extra(sternway, monkeypatch, module, arguments):
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'sternway[speech]'" in sternway(*arguments).refusal()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "required"),
        (("transcribe",), "AUDIO is required"),
        (("transcribe", *EMISSIONS, "-f", "srt"), "need AUDIO or --frame-rate"),
        (
            ("transcribe", *EMISSIONS, "--beam-width", "0"),
            "0 is not a whole number above 0 and at most 10000",
        ),
        (("transcribe", *EMISSIONS, "--beam-width", "2.5"), "2.5 is not a whole number"),
        ((*ALIGN, "out.srt"), "unrecognized arguments: out.srt (see 'sternway align --help')"),
        (ALIGN[:5], "--emissions needs --vocabulary"),
        ((*ALIGN[:3], "--blank", "0"), "--blank needs --emissions"),
        ((*ALIGN, "--model", "m"), "--model does not go with --emissions"),
        ((*ALIGN, "--frame-rate", "nan"), "nan is not a number above 0 and at most 1000"),
        ((*ALIGN, "--plot", "a.bmp"), "must end in"),
        ((*ALIGN, "--plot", "a.png", "--plot-range", "2", "1"), "START < END"),
    ],
)
def test_wrong_flags(sternway, arguments, message):
    result = sternway(*arguments)
    assert message in result.refusal()
    assert result.status == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((("-o", name), "one of the inputs") for name in ("text.txt", "./audio.wav", "emissions.npy")),
        *((("-o", name), "one of the inputs") for name in ("vocab.json", "symbolic", "hard")),
        (("-o", "a.png", "--plot", "./a.png"), "are both"),
        (("-o", "."), "not of a folder"),
        (("-o", "new/"), "not of a folder"),
        (("-o", "absent/out"), "cannot write absent/out: No such file"),
        (("-o", "text.txt/out"), "cannot write text.txt/out: Not a directory"),
        (("-o", "old", "--plot", "absent/a.png"), "cannot write absent/a.png"),
        (("-o", "/dev/full", "--plot", "old.png"), "No space left"),
        (("-o", "old", "--frame-rate", "0.1"), "do not fit"),
    ],
)
def test_a_failure_changes_no_file(sternway, flags, message):
    Path("symbolic").symlink_to("text.txt")
    Path("hard").hardlink_to("text.txt")
    Path("old").write_text("old")
    Path("old.png").write_text("old")
    before = contents()
    assert message in sternway(*ALIGN, "-f", "json", *flags).refusal()
    assert contents() == before


def test_a_write_that_fails_half_way_changes_no_file():
    Path("out.json").write_text("old")
    before = contents()
    limit = (
        "import resource; sys.dont_write_bytecode = True; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))"
    )
    done = run(*ALIGN, "-o", "out.json", before=limit)
    assert (done.returncode, done.stderr) == (1, "sternway: error: cannot write out.json: File too large\n")
    assert contents() == before


def test_replacing_a_file_keeps_its_mode_and_the_links_to_it(sternway):
    Path("out").touch(0o600)
    Path("link").symlink_to("out")
    assert sternway(*ALIGN, "-o", "link").status == 0
    assert Path("out").read_text("utf-8") == sternway(*ALIGN).out
    assert Path("out").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("arguments", [ALIGN, ("info",)])
def test_a_closed_pipe(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(*arguments, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_ctrl_c():
    Path("out.json").write_text("old")
    before = contents()
    os.mkfifo("waits.json")
    with subprocess.Popen(
        [*COMMAND, *ALIGN, "--vocabulary", "waits.json", "-o", "out.json"],
        stderr=subprocess.PIPE,
        # A job in the background inherits SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # This returns once the command has opened the other end.
        with open("waits.json", "w"):
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[1] == b""
    assert process.returncode == -signal.SIGINT
    assert contents() == before


@pytest.mark.parametrize("quiet", [False, True])
def test_a_terminal_shows_progress(quiet):
    screen, terminal = pty.openpty()
    done = run(*ALIGN, *["-q"] * quiet, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
        while part := file.read(4096):
            shown += part
    assert shown == b"" if quiet else b"Aligning" in shown and b"100%" in shown
    assert json.loads(done.stdout)["words"][0]["word"] == "café"


def test_a_file_that_the_shell_opened_is_added_to(align, tmp_path):
    log = tmp_path / "log"
    log.write_text("before\n")
    with log.open("a") as opened:
        assert align("_CAFE_", "cafe", "-f", "ctm", "-o", f"/dev/fd/{opened.fileno()}").status == 0
    assert log.read_text().startswith("before\naudio 1 ")
