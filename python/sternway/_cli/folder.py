"""A folder of recordings: each is done once, and one that fails stops no other."""

import os
from argparse import Namespace
from collections import Counter
from pathlib import Path

import sternway as sw
from sternway import speech
from sternway._cli.messages import describe, tell, warnings_told
from sternway._cli.worker import Job, Worker
from sternway.speech.errors import file_errors
from sternway.speech.output import same_file

SUFFIXES = {"textgrid": "TextGrid"}


def job_for(recording: speech.Recording, options: Namespace) -> Job:
    def within(folder: str | None, suffix: str) -> str | None:
        return folder and os.path.join(folder, f"{recording.stem}.{suffix}")

    text = None
    if options.command == "align":
        if recording.text is None:
            raise speech.SpeechError(f"there is no text for it, such as {recording.stem}.txt")
        text = str(recording.text)
    output = os.path.join(options.output, f"{recording.stem}.{SUFFIXES.get(options.format, options.format)}")
    return Job(
        str(recording.audio),
        text,
        within(options.emissions, "npy"),
        output,
        within(options.save_emissions, "npy"),
    )


def is_done(job: Job) -> bool:
    """Outputs are written whole or not at all, so they are done unless an input has changed since."""
    inputs = [name for name in job.inputs if os.path.exists(name)]
    if not os.path.isfile(job.output) or not os.path.getsize(job.output):
        return False
    if any(same_file(job.output, name) for name in inputs):
        raise speech.SpeechError(f"will not write {job.output}: it is one of the inputs")
    newest = max(map(os.path.getmtime, inputs), default=0)
    if all(os.path.isfile(name) and os.path.getmtime(name) >= newest for name in job.outputs):
        return True
    # Beside the inputs, a file of this name may be someone's own work.
    if any(same_file(Path(job.output).parent, Path(name).parent) for name in (job.audio, job.text) if name):
        raise speech.SpeechError(
            f"{job.output} is there, but is not up to date; give --overwrite to replace it"
        )
    return False


def run_folder(options: Namespace) -> None:
    recordings = speech.find_recordings(options.audio, options.text)
    stems = Counter(recording.stem for recording in recordings)
    failed = 0
    with warnings_told(options.quiet):
        worker = Worker(options)

    def fail(recording: speech.Recording, error: Exception) -> None:
        nonlocal failed
        failed += 1
        tell(f"error: {recording.audio}: {describe(error)}")

    jobs = {}
    for recording in recordings:
        try:
            if stems[recording.stem] > 1:
                raise speech.SpeechError("another recording has the same stem, and so the same output")
            job = job_for(recording, options)
            with file_errors("read", job.output):
                if options.overwrite or not is_done(job):
                    jobs[recording] = job
        except sw.Error as error:
            fail(recording, error)
    if (skipped := len(recordings) - len(jobs) - failed) and not options.quiet:
        tell(f"{skipped} of {len(recordings)} recordings are done already; --overwrite does them again")

    if jobs:
        with file_errors("write", options.output):
            os.makedirs(options.output, exist_ok=True)
        with warnings_told(options.quiet):
            worker.prepare()
    with worker.progress.step(f"{len(jobs)} recordings") as report:
        for done, (recording, job) in enumerate(jobs.items()):
            report(done / len(jobs))
            try:
                for name in job.outputs:
                    with file_errors("write", name):
                        Path(name).parent.mkdir(parents=True, exist_ok=True)
                with warnings_told(options.quiet, f"{recording.audio}: "):
                    worker.run(job)
            except (sw.Error, MemoryError) as error:
                fail(recording, error)
    if failed:
        raise speech.SpeechError(f"{failed} of {len(recordings)} recordings failed")
