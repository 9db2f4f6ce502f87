"""New times for the cues of a subtitle file."""

from bisect import bisect_left
from itertools import groupby

import numpy as np

from sternway.speech.cues import Cue, held_for_reading
from sternway.speech.subtitles import Subtitles
from sternway.speech.transcript import Transcript


def retime(transcript: Transcript, subtitles: Subtitles) -> list[Cue]:
    """A cue for each of the file's, in its order, with no lines.

    One that nobody says, such as a sign or "[music]", moves with the spoken cues on either side of it.
    """
    new = {}
    for index, members in groupby((w for w in transcript.words if w.spoken), lambda word: word.written.cue):
        words = list(members)
        new[index] = (words[0].start, words[-1].end)
    old = [(event.start / 1000, event.end / 1000) for event in subtitles.file]
    order = subtitles.order()
    spoken = [rank for rank, index in enumerate(order) if index in new]

    moved = {}
    for rank, index in enumerate(order):
        if index in new or not spoken:
            continue
        after = bisect_left(spoken, rank)
        neighbours = [order[at] for at in spoken[max(after - 1, 0) : after + 1]]
        old_times = np.maximum.accumulate([time for cue in neighbours for time in old[cue]])
        new_times = [time for cue in neighbours for time in new[cue]]
        # Beyond the outermost neighbours a time is shifted, and between them it is scaled.
        inside = np.clip(old[index], old_times[0], old_times[-1])
        start, end = np.clip(
            np.interp(inside, old_times, new_times) + old[index] - inside, 0, transcript.duration
        )
        # Old times that have no length say nothing about the cue's place.
        follows = new[neighbours[0]][1] if after else 0.0
        moved[index] = (float(start), float(end)) if start < end else (follows, follows)
    spans = dict(enumerate(old)) | moved | new
    return held_for_reading([Cue(start, end, []) for start, end in spans.values()], transcript.duration)
