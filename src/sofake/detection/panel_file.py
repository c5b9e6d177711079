"""A panel's YAML: its sources, and how their evidence is fused."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, PositiveFloat, PositiveInt, field_validator, model_validator

from sofake.core.config import Recipe, Settings
from sofake.imaging.boxes import Frame, read_frame
from sofake.imaging.conventions import Conventions
from sofake.models.image_hashes import hashes_from_text
from sofake.storage.records import OrAbsent


class Calibration(Settings):
    """A logistic regression on the sources' log-odds, and a threshold on its result. `sofake calibrate` writes it."""

    weights: dict[str, float]
    bias: float
    threshold: float = Field(ge=0, le=1)
    false_alarm_rate: float
    revisions: dict[str, str | None] = Field(default_factory=dict)
    """Of the sources that it was fitted on. It holds for no others."""
    images: int = 0
    dataset: str = ""
    source_settings: OrAbsent[str] = None
    """A hash of what decides the sources' answers beside their revisions. Release 0.1.0 stored none."""
    image_hashes: OrAbsent[str] = None
    """Of the images that it was fitted on. Release 0.1.0 stored none."""

    @field_validator("image_hashes")
    @classmethod
    def _readable(cls, text: str | None) -> str | None:
        hashes_from_text(text or "")
        return text

    def mismatch(self, revisions: Mapping[str, str | None], source_settings: str) -> str | None:
        """How a panel's sources of pixels, given by name, differ from those that this was fitted on."""
        for name in (*self.weights, *self.revisions):
            if name not in revisions:
                return f"the source '{name}' has been taken off the panel, renamed, or turned off by --explain"
        for name, revision in revisions.items() if self.revisions else ():
            if name not in self.revisions:
                return f"the source '{name}' has been added"
            if revision != self.revisions[name]:
                return f"the source '{name}' has changed"
        if self.source_settings not in (None, source_settings):
            return "a source's keys, such as its label_map or prompt, or its model's processor have changed"
        return None

    def chance(self, log_odds: Mapping[str, float]) -> float:
        """The chance of forgery, given each source's log-odds."""
        total = self.bias + sum(weight * log_odds.get(source, 0.0) for source, weight in self.weights.items())
        return (1 + math.tanh(total / 2)) / 2  # the sigmoid, in a form that cannot overflow


class SourceEntry(Settings):
    """One line under `sources`. A bare name stands for `source: name`."""

    source: str
    name: str | None = None
    revision: str | None = None
    weight: PositiveFloat = 1.0
    label_map: dict[str, str] = Field(default_factory=dict)
    endpoint: str | None = None
    box_frame: Annotated[Frame | None, BeforeValidator(read_frame)] = None
    mask_color: str | None = None
    heat_maps: bool = False
    prompt: str | None = None
    """For a vision-language model that sofake did not train: the question, or a file that holds it."""
    max_tokens: PositiveInt = 256
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Passed to a user's class, or to each call of a user's function."""
    trust_lists: list[str] = Field(default_factory=list)

    @property
    def conventions(self) -> Conventions:
        """How a user's own code draws its masks and boxes."""
        return Conventions(self.mask_color, box_frame=self.box_frame, heat_maps=self.heat_maps)

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, values: Any) -> Any:
        return {"source": values} if isinstance(values, str) else values

    @field_validator("label_map", mode="before")
    @classmethod
    def _keys_as_text(cls, labels: Any) -> Any:
        return {str(theirs): ours for theirs, ours in labels.items()} if isinstance(labels, Mapping) else labels


class PanelFile(Recipe):
    sources: list[SourceEntry] = Field(min_length=1)
    fusion: Literal["mean", "any"] = "mean"
    folder: str = "."
    """Where its paths and Python modules are looked for, relative to the file."""
    calibration: Calibration | None = None
