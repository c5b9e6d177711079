"""From a model's name to a detector."""

import importlib.util
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sofake.core.boxes import Size
from sofake.core.errors import SofakeError, suggest
from sofake.core.files import MARKER, read_json
from sofake.core.hashing import digest, file_digest
from sofake.core.imports import import_callable
from sofake.models.chat import EndpointChat, LocalChat
from sofake.models.detectors.base import Detector
from sofake.models.detectors.outside import CallableDetector, ClassifierDetector, ZeroShotDetector
from sofake.models.families import FAMILIES
from sofake.models.services import Service
from sofake.models.stored import HEAD_FOLDER, Policy, model_folder, read_description, training_note

_CHOICES = {"explain": ("never", "flagged", "always"), "mask_from": (None, "sam2", "heat_map")}
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)*[.:][A-Za-z_][\w.]*")
_ZERO_SHOT_SIDE = 448  # a multiple of every family's patch size
_THOUSANDTHS = (1000, 1000)


@dataclass(frozen=True)
class DetectorSpec:
    """Everything needed to load a detector, in a form that can be sent to another process."""

    model: str
    device: str | None = None
    explain: str = "always"
    false_alarm_rate: float | None = None
    mask_from: str | None = None
    endpoint: str | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    box_frame: Size | None = None
    max_tokens: int = 256
    ungated: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise SofakeError(f"Unknown {name} '{value}'. {suggest(str(value), filter(None, choices))}")

    @property
    def is_callable(self) -> bool:
        if self.endpoint or Path(self.model).exists() or not _DOTTED.fullmatch(self.model):
            return False
        package = re.split("[.:]", self.model)[0]
        return ":" in self.model or any(Path().glob(f"{package}*")) or importlib.util.find_spec(package) is not None

    def identity(self) -> dict[str, Any]:
        """The model's name and revision, for a result to record."""
        if self.endpoint:
            return {"name": self.model, "revision": None}
        if self.is_callable:
            file = getattr(inspect.getmodule(import_callable(self.model)), "__file__", None)
            return {"name": self.model, "revision": file and file_digest(Path(file))}
        folder = model_folder(self.model)
        if not Path(self.model).is_dir():
            return {"name": self.model, "revision": folder.name}
        files = sorted([*folder.rglob("*.safetensors"), *folder.rglob("config.json"), *folder.glob(MARKER)])
        return {"name": folder.resolve().name, "revision": digest([file_digest(file) for file in files])}

    def load(self, loaded: Any = None) -> Detector:
        """`loaded` is the model itself, where a transformers pipeline has already read it."""
        folder = None if self.endpoint or self.is_callable else model_folder(self.model)
        if folder and (folder / MARKER).exists():
            return self._ours(folder, loaded)
        if self.false_alarm_rate is not None or self.mask_from:
            raise SofakeError(f"{self.model} is not a sofake model. Leave out --false-alarm-rate and --mask-from.")
        if self.endpoint:
            chat = EndpointChat(self.model, Service(self.endpoint, "OPENAI_API_KEY"))
            return ZeroShotDetector(chat, self.box_frame or _THOUSANDTHS, self.max_tokens)
        if folder is None:
            return CallableDetector(self.model, self.box_frame)
        if not (file := folder / "config.json").exists():
            raise SofakeError(f"{self.model} has no config.json. If it is an adapter, run `sofake merge` on it first.")
        config = read_json(file)
        if any("ImageClassification" in name for name in config.get("architectures") or ()):
            return ClassifierDetector(self.model, self.label_map, self.device)
        family = FAMILIES.get(config.get("model_type"))
        frame = self.box_frame or (family.box_frame(_ZERO_SHOT_SIDE) if family else _THOUSANDTHS)
        return ZeroShotDetector(LocalChat(self.model, self.device, _ZERO_SHOT_SIDE), frame, self.max_tokens)

    def _ours(self, folder: Path, loaded: Any) -> Detector:
        from sofake.models.detectors.head import HeadDetector
        from sofake.models.detectors.r1 import R1Detector

        description = read_description(folder)
        if description.get("kind") == "evidence":
            return HeadDetector(folder, self.device, self.false_alarm_rate, self.ungated, loaded)
        if description.get("kind") != "r1":
            raise SofakeError(
                f"{self.model} is not a whole model. If it is an adapter, run `sofake merge` on it first."
            )
        policy = Policy.of(description)
        policy = replace(policy, mask_from=self.mask_from or policy.mask_from)
        if not policy.guided and (self.explain != "always" or self.false_alarm_rate or policy.mask_from != "sam2"):
            raise SofakeError(
                f"{self.model} has no evidence head, so its language model and SAM 2 must always run. "
                "Leave out --explain, --false-alarm-rate and --mask-from, or use a guided model."
            )
        head = HeadDetector(folder / HEAD_FOLDER, self.device, self.false_alarm_rate) if policy.guided else None
        detector = R1Detector(folder, policy, head, self.explain, self.device, loaded)
        detector.note = training_note(description)
        return detector
