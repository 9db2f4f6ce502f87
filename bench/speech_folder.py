"""The time to align a folder of recordings with one command, against a command for each recording.

    python bench/speech_folder.py FOLDER [--count 50]

FOLDER holds recordings with texts of the same stem, or with TIMIT's .wrd files.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sternway import speech

# Separate commands are timed on this many recordings, and scaled to all.
SEPARATE = 5


def seconds_to_align(*arguments: Path | str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sternway", "align", "--quiet", *arguments], check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=50)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, recording in enumerate(speech.find_recordings(options.folder)[: options.count]):
            shutil.copy(recording.audio, folder / f"{index}{recording.audio.suffix}")
            if recording.text:
                shutil.copy(recording.text, folder / f"{index}{recording.text.suffix}")
            else:
                words = recording.audio.with_suffix(".wrd").read_text().split()[2::3]
                (folder / f"{index}.txt").write_text(" ".join(words))
        recordings = speech.find_recordings(folder)
        audio = sum(speech.Audio(recording.audio).duration() for recording in recordings)
        apart = [
            seconds_to_align(recording.audio, str(recording.text), "-o", folder / "one.json")
            for recording in recordings[:SEPARATE]
        ]
        together = seconds_to_align(folder, "-o", folder / "out")
    print(f"{len(recordings)} recordings, {audio:.0f} s of audio")
    print(f"one command: {together:.1f} s")
    print(f"a command each: {sum(apart) / len(apart) * len(recordings):.0f} s, scaled from {len(apart)}")


if __name__ == "__main__":
    main()
