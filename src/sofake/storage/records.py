"""What all stored records share: a format version, migrations, and validation on reading."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

import pydantic

from sofake.core.config import validation_problem
from sofake.core.errors import Damaged, first_line
from sofake.core.files import MARKER, write_json
from sofake.core.version import FORMAT_VERSION, check_format

T = TypeVar("T")

OrAbsent = Annotated[T | None, pydantic.Field(exclude_if=lambda value: value is None)]
"""A field whose key is left out of the file while it has no value."""
Counts = dict[str, int]
RecipeValues = dict[str, object]
"""A recipe's keys and values, kept to be shown. Its own settings class checks them."""


class Record(pydantic.BaseModel):
    """Stored values. Keys that a later release added are kept, so that writing a record back loses nothing."""

    model_config = pydantic.ConfigDict(frozen=True, extra="allow")

    def to_dict(self) -> dict[str, Any]:
        """The record as JSON holds it, and as the public functions return it."""
        values: dict[str, Any] = json.loads(json.dumps(self.model_dump()))
        return values


class Stored(Record):
    """A record that is a whole file, or a whole line of one."""

    format_version: int = FORMAT_VERSION

    file_name: ClassVar[str] = MARKER
    hint: ClassVar[str] = "Restore it from a copy, or run the command that made it again with --replace."
    migrations: ClassVar[Mapping[int, Callable[[Any], Any]]] = {}
    """For a format version, what turns its JSON into the next version's. Version 0 is a file that states none."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """The record in this file, or in this folder's `file_name`."""
        file = path / cls.file_name if path.is_dir() else path
        try:
            return cls.parse(file.read_bytes(), file)
        except OSError as error:
            raise Damaged(file, error.strerror, cls.hint) from error

    @classmethod
    def parse(cls, data: bytes, file: object) -> Self:
        """Migrate and validate JSON.

        Raises:
            Damaged: if it is not this kind of record. The message names `file`.
            SofakeError: if a newer release wrote it.
        """
        try:
            return cls.from_json(json.loads(data), file)
        except (ValueError, RecursionError) as error:
            raise Damaged(file, f"it is not valid JSON ({first_line(error)})", cls.hint) from error

    @classmethod
    def from_json(cls, values: Any, file: object) -> Self:
        """As `parse`, for JSON that is already decoded."""
        stated = values.get("format_version", 0) if isinstance(values, dict) else 0
        if not isinstance(stated, int) or (stated < 1 and 0 not in cls.migrations):
            raise Damaged(file, "it is not a sofake record, which states a format_version", cls.hint)
        check_format(max(stated, 1), str(file))
        try:
            for version in range(stated, FORMAT_VERSION):
                values = cls.migrations.get(version, dict)(values)
            return cls.model_validate(values | {"format_version": FORMAT_VERSION})
        except (AttributeError, TypeError) as error:
            raise Damaged(file, "it is not a sofake record", cls.hint) from error
        except pydantic.ValidationError as error:
            raise Damaged(file, validation_problem(error).rstrip("."), cls.hint) from error

    def write(self, path: Path) -> None:
        """Write to this file, or to this folder's `file_name`."""
        write_json(path / self.file_name if path.is_dir() else path, self.model_dump())
