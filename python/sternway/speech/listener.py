"""What the aligner and the transcriber share: a model that is loaded once."""

from sternway.speech.audio import Audio
from sternway.speech.emissions import Emissions
from sternway.speech.inputs import FileName
from sternway.speech.model import DEFAULT_MODEL, Model
from sternway.speech.progress import Report

# About how much of the work on a recording is the model's.
MODEL_SHARE = 0.95


class Listener:
    def __init__(
        self, model: Model | FileName = DEFAULT_MODEL, *, device: str = "cpu", language: str | None = None
    ) -> None:
        self._model, self._device, self.language = model, device, language

    @property
    def model(self) -> Model:
        if not isinstance(self._model, Model):
            self._model = Model(self._model, device=self._device, language=self.language)
        return self._model

    def _emissions(
        self, recording: Audio | Emissions | FileName, progress: Report
    ) -> tuple[Emissions, Report]:
        """Also the function that reports the progress of the remaining work."""
        if isinstance(recording, Emissions):
            return recording, progress
        audio = recording if isinstance(recording, Audio) else Audio(recording)
        emissions = self.model.listen(audio, lambda fraction: progress(MODEL_SHARE * fraction))
        return emissions, lambda fraction: progress(MODEL_SHARE + (1 - MODEL_SHARE) * fraction)
