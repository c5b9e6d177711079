"""Training the evidence head."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from sofake.core.hashing import digest
from sofake.core.names import HEAD
from sofake.core.settings import Recipe
from sofake.models.stored import local_version, portable_model
from sofake.storage.head import HeadRecord
from sofake.storage.steps import finished
from sofake.training.corpus import Data


class HeadRecipe(Recipe):
    task: Literal["evidence"]
    data: Data = Data()
    output: str = HEAD
    backbone: str = "facebook/dinov2-small"
    layers: list[PositiveInt] | None = None
    image_size: PositiveInt = 336
    augment: float = Field(0.25, ge=0, le=1)
    width: PositiveInt = 48
    folds: int = Field(3, ge=2)
    epochs: PositiveInt = 8
    batch_size: int = Field(24, ge=4)
    learning_rate: PositiveFloat = 3e-3
    weight_decay: float = Field(0.05, ge=0)
    leave_out: list[str] = []
    seed: int = 0
    device: str | None = None


def train_head(recipe: HeadRecipe, workspace: Path, *, replace: bool) -> HeadRecord:
    corpus = recipe.data.open(workspace)
    settings = recipe.model_dump(mode="json", exclude={"device", "output"})
    settings["backbone"] = portable_model(recipe.backbone)
    settings["data"]["dataset"] = corpus.source.name
    fingerprint = digest(settings, corpus.source.version, local_version(recipe.backbone))
    if record := finished(HeadRecord, workspace / recipe.output, fingerprint, replace=replace):
        return record

    from sofake.training.fitting import fit_head

    return fit_head(recipe, corpus, workspace, settings, fingerprint)
