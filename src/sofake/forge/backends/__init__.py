"""The backends. Each module holds a `GeneratorConfig` subclass, which imports its libraries only when it is opened."""

from collections.abc import Mapping
from typing import Any

from sofake.core.errors import suggest
from sofake.data.generators import catalogue, catalogue_name
from sofake.forge.backends.autoencoder import Autoencoder
from sofake.forge.backends.base import GeneratorConfig
from sofake.forge.backends.built_in import EDITORS, BuiltIn
from sofake.forge.backends.diffusion import Diffusion
from sofake.forge.backends.folder import Folder
from sofake.forge.backends.function import Function
from sofake.forge.backends.inference import Inference
from sofake.forge.backends.openai import OpenAI

BACKENDS: dict[str, type[GeneratorConfig]] = {
    "built-in": BuiltIn,
    "folder": Folder,
    "autoencoder": Autoencoder,
    "diffusers": Diffusion,
    "inference": Inference,
    "openai": OpenAI,
}


def parse_generator(entry: object) -> GeneratorConfig:
    """The settings of one entry under `generators` or `editors`, in the class of its backend."""
    values = {"name": entry} if isinstance(entry, str) else entry
    if not isinstance(values, Mapping) or not isinstance(values.get("name"), str):
        raise ValueError("a generator or an editor needs a `name`")
    if "backend" not in values:
        values = _from_catalogue(dict(values))
    # The catalogue gives the keys of a generator's usual backend, and a stored recipe may repeat them.
    catalogued = catalogue().get(values["name"], {}).items()
    written = {key: value for key, value in values.items() if (key, value) not in catalogued}
    return _config_class(values).model_validate(with_own_keys(values) | written)


def with_own_keys(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The entry without the keys that its backend does not have."""
    own_keys = _config_class(entry).model_fields
    return {key: value for key, value in entry.items() if key in own_keys}


def _config_class(entry: Mapping[str, Any]) -> type[GeneratorConfig]:
    backend = str(entry["backend"])
    if ":" in backend:
        return Function
    if backend not in BACKENDS:
        advice = f"{suggest(backend, BACKENDS)} For your own, write package.module:function."
        raise ValueError(f"unknown backend '{backend}'. {advice}")
    return BACKENDS[backend]


def _from_catalogue(values: dict[str, Any]) -> dict[str, Any]:
    name = values["name"]
    if name in EDITORS:
        return {"backend": "built-in"} | values
    if (known := catalogue_name(name)) is None:
        choices = [*catalogue(), *EDITORS]
        raise ValueError(f"unknown generator '{name}'. {suggest(name, choices)} For your own, give its backend.")
    entry = dict(catalogue()[known])
    if "model" in values:
        entry.pop("edit_model", None)
    if "path" in values:
        entry["backend"] = "folder"
    return entry | values | {"name": known}
