"""The transformers pipeline `forgery-detection`."""

from typing import Any

from transformers import AutoModel, AutoModelForImageTextToText, Pipeline

import sofake.models.head.modeling  # noqa: F401  (registers the head with AutoModel)
from sofake.detection.detector import Detector
from sofake.detection.spec import DetectorSpec
from sofake.imaging.masks import mask_image

TASK = "forgery-detection"
_OPTIONS = ("explain", "false_alarm_rate", "mask_from", "pixels_only")


class ForgeryDetectionPipeline(Pipeline):  # type: ignore[misc]
    """Returns each verdict as a dict, with its mask as a PIL image."""

    _load_processor = _load_image_processor = _load_feature_extractor = _load_tokenizer = False
    _load_video_processor = False

    def __init__(self, model: Any, **options: Any) -> None:
        ours = {name: options.pop(name) for name in _OPTIONS if name in options}
        super().__init__(model, **options)
        spec = DetectorSpec.resolve(model.name_or_path, device=str(self.device), **ours)
        self._detector = Detector.load(spec, self.model)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, {}, {}

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """The detector batches for itself: images of different sizes cannot be collated."""
        return self.postprocess(self._forward(self.preprocess(inputs)))

    def preprocess(self, inputs: Any) -> Any:
        return inputs

    def _forward(self, inputs: Any) -> Any:
        return self._detector(inputs)

    def postprocess(self, verdict: Any) -> Any:
        if isinstance(verdict, list):
            return [self.postprocess(entry) for entry in verdict]
        return verdict.to_dict() | {"mask": None if verdict.mask is None else mask_image(verdict.mask)}


def register(registry: Any) -> None:
    registry.register_pipeline(TASK, ForgeryDetectionPipeline, (AutoModelForImageTextToText, AutoModel), type="image")
