"""A build recipe. docs/building.md describes each key."""

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from sofake.core.errors import suggest
from sofake.core.settings import Recipe, Settings
from sofake.data.catalogue import catalogue, catalogue_name
from sofake.data.levelling import Levelling
from sofake.data.photos import PhotoSource
from sofake.data.splits import SplitName
from sofake.models.stored import portable_model
from sofake.storage.records import RecipeValues

BUILT_IN_EDITORS = ("splice", "copy-move", "removal", "patch-fill")
# These say how a build runs, not what it makes, so changing them does not forbid a resume.
_OPERATIONAL = {"max_requests", "device", "offload", "key_env"}


class ChatModel(Settings):
    """A vision-language model: run here, or at `base_url`."""

    model: str
    base_url: str | None = None
    key_env: str = "OPENAI_API_KEY"
    image_size: PositiveInt | None = None
    device: str | None = None


class Describer(ChatModel):
    mode: Literal["caption", "full"] = "full"
    when: Literal["always", "needed"] = "always"


class Masker(Settings):
    kind: Literal["language_sam", "lang_sam", "detr_sam2", "annotations"]
    detector: str | None = None
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    threshold: float | None = Field(None, ge=0, le=1)
    limit: PositiveInt | None = None
    device: str | None = None

    @property
    def models(self) -> list[str]:
        default = {"language_sam": "IDEA-Research/grounding-dino-base", "detr_sam2": "facebook/detr-resnet-50"}
        return [self.detector or default[self.kind], self.segmenter] if self.kind in default else []


class Maker(Settings):
    """A generator or an editor."""

    name: str
    backend: Literal["diffusers", "autoencoder", "inference", "openai", "folder", "built-in"]
    weight: PositiveFloat | None = None
    model: str | None = None
    edit_model: str | None = None
    revision: str | None = None
    subfolder: str | None = None
    variant: str | None = None
    fit: Literal["tiny", "kl"] | None = None
    fit_steps: PositiveInt = 1200
    path: str | None = None
    copies: PositiveInt = 1
    license: str | None = None
    base_url: str | None = None
    provider: str | None = None
    key_env: str | None = None
    device: str | None = None
    dtype: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    offload: Literal["none", "model", "sequential"] = "none"
    batch_size: PositiveInt = 4
    options: dict[str, Any] = {}
    paste_back: bool = True
    freeform: float = Field(0, ge=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _from_catalogue(cls, values: Any) -> Any:
        values = {"name": values} if isinstance(values, str) else values
        if not isinstance(values, dict) or "backend" in values or not isinstance(values.get("name"), str):
            return values
        name = values["name"]
        if name in BUILT_IN_EDITORS:
            return {"backend": "built-in"} | values
        if (known := catalogue_name(name)) is None:
            choices = [*catalogue(), *BUILT_IN_EDITORS]
            raise ValueError(f"unknown generator '{name}'. {suggest(name, choices)} For your own, give its backend.")
        entry = {key: value for key, value in catalogue()[known].items() if key != "aliases"}
        if "model" in values:
            entry.pop("edit_model", None)
        if "path" in values:
            entry["backend"] = "folder"
        return entry | values | {"name": known}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.backend == "built-in" and self.name not in BUILT_IN_EDITORS:
            raise ValueError(f"unknown editor '{self.name}'. {suggest(self.name, BUILT_IN_EDITORS)}")
        if self.backend not in ("folder", "built-in") and not (self.model or self.fit):
            raise ValueError(f"'{self.name}' needs a `model`")
        return self

    @property
    def key_name(self) -> str:
        return self.key_env or ("HF_TOKEN" if self.backend == "inference" else "OPENAI_API_KEY")

    @property
    def prompted(self) -> bool:
        return self.backend in ("diffusers", "inference", "openai")

    def model_for(self, editing: bool) -> str | None:
        return self.edit_model if editing and self.edit_model else self.model


class Rows(Settings):
    """Rows of each class for one photograph, on average."""

    real: NonNegativeFloat = 1
    full_synthetic: NonNegativeFloat = 1
    tampered: NonNegativeFloat = 1


class Quality(Settings):
    mask_area: tuple[float, float] = (0.01, 0.6)
    min_change: NonNegativeFloat = 2
    min_side: PositiveInt = 128


class BuildRecipe(Recipe):
    config: str = "set"
    seed: int = 0
    splits: dict[SplitName, PositiveFloat] = Field({"train": 0.9, "validation": 0.1}, min_length=1)
    sources: list[PhotoSource] = Field(min_length=1)
    limit: PositiveInt | None = None
    rows: Rows = Rows()
    train_copies: PositiveInt = 1
    shard_size: PositiveInt = 96
    encoding: Levelling = Levelling()
    describer: Describer | None = None
    masker: Masker | None = None
    generators: list[Maker] = []
    editors: list[Maker] = []
    teacher: ChatModel | None = None
    quality: Quality = Quality()
    webdataset: bool = False
    max_requests: PositiveInt | None = None

    @model_validator(mode="after")
    def _makers_fit_their_job(self) -> Self:
        for maker in self.generators:
            if maker.backend == "built-in":
                raise ValueError(f"'{maker.name}' edits photographs: list it under `editors`")
        for maker in self.editors:
            if maker.backend in ("folder", "inference"):
                raise ValueError(
                    f"'{maker.name}' cannot edit through the backend '{maker.backend}'. "
                    "Bring tampered images made elsewhere in with `sofake pull`"
                )
        return self

    def portable(self) -> RecipeValues:
        """What decides the rows, with nothing that tells of the machine: safe to publish."""
        cleaned: RecipeValues = _portable(self.model_dump(mode="json", exclude_defaults=True))
        return {"format_version": self.format_version, "config": self.config, "seed": self.seed} | cleaned


def _portable(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _portable(inner, name) for name, inner in value.items() if name not in _OPERATIONAL}
    if isinstance(value, list):
        return [_portable(inner, key) for inner in value]
    if key == "base_url":  # a private host, or a password in the address
        return f"{urlsplit(value).scheme}://endpoint.invalid"
    if key in ("path", "annotations", "captions", "model", "edit_model", "detector", "segmenter"):
        return portable_model(value)
    return value
