"""Reading what users write in YAML or JSON, and checking it as settings."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pydantic
import yaml

from sofake.core.errors import RepeatedKey, SofakeError, first_line, suggest
from sofake.core.secrets import without_secrets
from sofake.core.version import FORMAT_VERSION, check_format

_FROM_A_QUOTED_WORD_ON = re.compile(r""" ['"][^\s<]{4,}.*""")


class Settings(pydantic.BaseModel):
    """A part of a recipe. An unknown key is refused, with the nearest known one."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{without_secrets(key)}'. {suggest(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any], name: object = "The recipe") -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise SofakeError(f"{name}: {validation_problem(error)}") from error


class Recipe(Settings):
    """A whole recipe file."""

    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_yaml(path), path)

    @classmethod
    def parse(cls, values: Mapping[str, Any], name: object = "The recipe") -> Self:
        check_format(values.get("format_version", FORMAT_VERSION), str(name))
        return super().parse(values, name)


def validation_problem(error: pydantic.ValidationError) -> str:
    """The first thing that pydantic found wrong, as `key.subkey: what is wrong`."""
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = f"unknown value '{problem['input']}'. {suggest(str(problem['input']), choices)}"
    return f"{key}: {message}" if key else message


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """As `dict`, but a key that comes twice raises `RepeatedKey`."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise RepeatedKey(without_secrets(key))
        values[key] = value
    return values


def load_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=unique_keys)


def load_yaml(text: str | bytes) -> Any:
    return yaml.load(text, _UniqueKeyLoader)


class _UniqueKeyLoader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Checks the keys as they are written, so that one may still override what a merge (`<<`) brings in."""
        node = super().compose_mapping_node(anchor)
        unique_keys((key.value, value) for key, value in node.value if isinstance(key.value, str) and key.value != "<<")
        return node


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = load_yaml(path.read_bytes())
    except RepeatedKey as error:
        raise SofakeError(f"{path}: {error}") from error
    except OSError as error:
        raise SofakeError(f"Cannot read the recipe {path}: {error.strerror}. Check the path.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SofakeError(f"{path} is not valid YAML: {_described(error)}.") from None  # the error quotes the file
    if not isinstance(values, dict):
        raise SofakeError(f"{path} is not a recipe: it should hold YAML keys and values.")
    return values


def _described(error: Exception) -> str:
    """What is wrong and where, with none of the file's words: the line at fault may hold a key."""
    if not isinstance(error, yaml.MarkedYAMLError):
        return _FROM_A_QUOTED_WORD_ON.sub("", first_line(error)).rstrip(":")
    return ": ".join(
        _FROM_A_QUOTED_WORD_ON.sub("", words) + (f" at line {mark.line + 1}, column {mark.column + 1}" if mark else "")
        for words, mark in ((error.context, error.context_mark), (error.problem, error.problem_mark))
        if words
    )
