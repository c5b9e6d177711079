"""Finding objects: Grounding DINO for any phrase, DETR for its own classes."""

from typing import Any, NamedTuple

from PIL import Image
from transformers import (
    AutoImageProcessor,
    AutoModelForObjectDetection,
    AutoModelForZeroShotObjectDetection,
    AutoProcessor,
)

from sofake.imaging.boxes import Box, tidy_box
from sofake.models.loading import inference, pick_device, pretrained, weights


class Detection(NamedTuple):
    name: str
    box: Box
    score: float


class ClassFinder:
    """Every object of the classes that the model knows. It takes no notice of the phrase."""

    def __init__(self, name: str, device: str | None = None) -> None:
        self._processor = pretrained(AutoImageProcessor, name, size={"shortest_edge": 480, "longest_edge": 800})
        self._model = weights(AutoModelForObjectDetection, name, pick_device(device))

    def __call__(self, image: Image.Image, phrase: str, threshold: float) -> list[Detection]:
        with inference(self._model.device):
            outputs = self._model(**self._processor(images=image, return_tensors="pt").to(self._model.device))
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        found = self._processor.post_process_object_detection(outputs, threshold, [image.size[::-1]])[0]
        return _detections([self._model.config.id2label[int(label)] for label in found["labels"]], found, image)


class PhraseFinder:
    def __init__(self, name: str, device: str | None = None) -> None:
        self._processor = pretrained(AutoProcessor, name)
        self._model = weights(AutoModelForZeroShotObjectDetection, name, pick_device(device))

    def __call__(self, image: Image.Image, phrase: str, threshold: float) -> list[Detection]:
        text = phrase.lower().rstrip(". ") + "."  # the model was trained on phrases that end so
        inputs = self._processor(images=image, text=text, return_tensors="pt").to(self._model.device)
        found = self._processor.post_process_grounded_object_detection(
            self._model(**inputs), inputs["input_ids"], threshold=threshold, target_sizes=[image.size[::-1]]
        )[0]
        return _detections([phrase] * len(found["scores"]), found, image)


def _detections(names: list[str], found: dict[str, Any], image: Image.Image) -> list[Detection]:
    boxes = [tidy_box(tuple(box), image.size) for box in found["boxes"].tolist()]
    rows = zip(names, boxes, found["scores"].tolist(), strict=True)
    return [Detection(name, box, score) for name, box, score in rows if box]
