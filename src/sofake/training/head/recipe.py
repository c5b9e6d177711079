"""The keys of `evidence.yaml`. docs/training-the-head.md describes each.

A key's default is how a recipe without that key has always behaved. The shipped recipe sets what measured best.
"""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PositiveFloat, PositiveInt, model_validator

from sofake.core.config import Recipe, Settings
from sofake.core.names import HEAD
from sofake.models.checkpoints import local_version, portable_model
from sofake.training.corpus import TrainingSplit

Share = Annotated[float, Field(ge=0, le=1)]
ModelName = Annotated[str, PlainSerializer(portable_model, when_used="json")]
"""A Hub id or a folder. A stored recipe holds no path of the machine that trained it."""
Editor = Literal["retouch", "splice", "removal", "patch-fill", "redraw", "redraw-region"]


class WeightedData(TrainingSplit):
    weight: PositiveFloat = 1


def _entry(value: object) -> object:
    return {"dataset": value, "config": None, "split": None} if isinstance(value, str) else value


def _entries(value: object) -> list[object]:
    return [_entry(entry) for entry in (value if isinstance(value, list | tuple) else [value])]


class Pairs(Settings):
    """Forgeries made from the training photographs, which differ from them in nothing else."""

    share: Share = 0.5
    editors: tuple[Editor, ...] = Field(("retouch", "splice"), min_length=1)
    autoencoder: ModelName | None = None
    subfolder: str | None = None

    @model_validator(mode="after")
    def _has_autoencoder(self) -> Self:
        if self.autoencoder is None and any(editor.startswith("redraw") for editor in self.editors):
            raise ValueError("redrawing needs an `autoencoder`, such as stabilityai/sd-vae-ft-mse")
        return self

    def autoencoder_version(self) -> object:
        return local_version(str(Path(self.autoencoder, self.subfolder or ""))) if self.autoencoder else None


class Tuning(Settings):
    """LoRA on the backbone, before its features are stored."""

    data: Annotated[TrainingSplit, BeforeValidator(_entry)]
    pairs: Pairs
    rank: PositiveInt = 8
    steps: PositiveInt = 1000
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-4
    save_steps: PositiveInt = 100


class HeadRecipe(Recipe):
    task: Literal["evidence"]
    data: Annotated[tuple[WeightedData, ...], BeforeValidator(_entries), Field(min_length=1)] = (WeightedData(),)
    output: str = HEAD
    leave_out: tuple[str, ...] = ()

    backbone: ModelName = "facebook/dinov2-small"
    layers: tuple[PositiveInt, ...] | None = None
    image_size: PositiveInt = 336
    components: PositiveInt | None = None
    tuning: Tuning | None = None

    level: bool = False
    restyle: Share = 0
    augment: Share = 0.25
    pairs: Pairs | None = None
    subject_prior: bool = False

    hold_out: Literal["groups", "collections"] = "groups"
    false_alarm_rate: float | None = Field(None, gt=0, lt=1)
    edit_prior: PositiveFloat = 1
    ridge: PositiveFloat | None = None
    zero_shot: float = Field(0, ge=0)
    smoothing: Share = 0

    width: PositiveInt = 48
    folds: int = Field(3, ge=2)
    epochs: PositiveInt = 8
    batch_size: int = Field(24, ge=4)
    learning_rate: PositiveFloat = 3e-3
    weight_decay: float = Field(0.05, ge=0)
    dropout: float = Field(0, ge=0, lt=1)
    seed: int = 0

    device: str | None = None
    workers: PositiveInt = 1
    executor: Literal["local", "ray"] = "local"

    @model_validator(mode="after")
    def _has_components(self) -> Self:
        if self.components is None and (self.ridge or self.false_alarm_rate):
            raise ValueError("`ridge` and `false_alarm_rate` need `components`, which standardises the features")
        return self
