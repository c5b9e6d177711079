"""A shard is named `<split>-NNNNN`."""

from pathlib import Path
from typing import NamedTuple, Self

SHARD_GLOB = "*-" + "[0-9]" * 5


class ShardName(NamedTuple):
    split: str
    number: int

    @classmethod
    def parse(cls, name: str) -> Self:
        """From a shard's name, or its file's."""
        split, _, number = Path(name).stem.rpartition("-")
        return cls(split, int(number))

    def __str__(self) -> str:
        return f"{self.split}-{self.number:05}"
