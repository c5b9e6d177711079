"""Other people's detectors: a zero-shot language model, an image classifier, a Python callable."""

from collections.abc import Mapping, Sequence

from PIL import Image

from sofake.core.answers import question
from sofake.core.boxes import Size
from sofake.core.errors import SofakeError
from sofake.core.images import shrink
from sofake.core.imports import import_callable
from sofake.core.labels import read_label
from sofake.core.verdicts import Verdict
from sofake.metrics.inputs import read_entry
from sofake.models.chat import Chat
from sofake.models.detectors.base import Detector


class ZeroShotDetector(Detector):
    """It gives boxes and no masks."""

    batch_size = 8
    note = "A general vision-language model, asked without any training on forgeries."

    def __init__(self, chat: Chat, frame: Size, max_tokens: int) -> None:
        self._chat, self._frame, self._max_tokens = chat, frame, max_tokens

    def _judge(self, batch: Sequence[Image.Image]) -> list[Verdict]:
        replies = self._chat(batch, [question(self._frame)] * len(batch), self._max_tokens)
        return [
            Verdict.from_answer(reply, self._frame, image.size) for reply, image in zip(replies, batch, strict=True)
        ]


class ClassifierDetector(Detector):
    batch_size = 16

    def __init__(self, name: str, labels: Mapping[str, str], device: str | None) -> None:
        from transformers import AutoImageProcessor, AutoModelForImageClassification

        from sofake.models.loading import pick_device, pretrained, weights

        self._model = weights(AutoModelForImageClassification, name, pick_device(device))
        self._processor = pretrained(AutoImageProcessor, name)
        named = sorted(self._model.config.id2label.items())
        self._labels = [read_label(i if str(i) in labels else label, labels, allow_fake=True) for i, label in named]
        if len(set(self._labels)) < 2:
            raise SofakeError(f"The labels of {name} map onto one class. Tell them apart with --label-map.")

    def _prepare(self, image: Image.Image) -> Image.Image:
        return shrink(image, 4096)

    def _judge(self, batch: Sequence[Image.Image]) -> list[Verdict]:
        inputs = self._processor(images=list(batch), return_tensors="pt").to(self._model.device, self._model.dtype)
        verdicts = []
        for row in self._model(**inputs).logits.float().softmax(-1).tolist():
            scores = dict.fromkeys(self._labels, 0.0)
            for label, probability in zip(self._labels, row, strict=True):
                scores[label] += probability
            verdicts.append(Verdict(max(scores, key=scores.__getitem__), scores))
        return verdicts


class CallableDetector(Detector):
    """Calls a function with one PIL image. It may return a label, an answer, a dict or a `Verdict`."""

    def __init__(self, dotted: str, box_frame: Size | None) -> None:
        self._function, self._box_frame = import_callable(dotted), box_frame

    def _judge(self, batch: Sequence[Image.Image]) -> list[Verdict]:
        return [read_entry(self._function(image)).verdict(self._box_frame, image.size) for image in batch]
