"""The rows of a dataset, and the inputs that did not become one."""

from dataclasses import dataclass, field
from typing import Any

from sofake.core.boxes import Box


@dataclass(frozen=True)
class Sample:
    """One row of a dataset. The image and the mask are encoded files."""

    id: str
    image: bytes
    label: str
    group: str
    mask: bytes | None = None
    bbox: Box | None = None
    generator: str | None = None
    source: str | None = None
    category: str | None = None
    caption: str | None = None
    explanation: str | None = None
    license: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Drop:
    """An input that did not become a row. `failed` tells a broken input from one that quality control turned down."""

    name: str
    reason: str
    detail: str = ""
    image: bytes | None = None
    failed: bool = False
