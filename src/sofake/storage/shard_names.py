"""A shard is named `<split>-NNNNN`."""

import os
from collections.abc import Iterable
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


def shard_patterns(files: Iterable[str]) -> list[str]:
    """A few globs that match these shards of one split, in order, and no shard that is added after them.

    A split may have thousands of shards, which are too many to list on a card.
    """
    shards = sorted(map(ShardName.parse, files))
    patterns = []
    for shard in shards:
        digits = f"{shard.number:05}"
        highest = f"{min(shards[-1].number, 10 ** len(digits) - 1):05}"
        pattern = os.path.commonprefix([digits, highest])  # noqa: RUF071 (these are digits, not paths)
        if rest := highest[len(pattern) :]:
            pattern += f"[0-{int(rest[0]) - 1}]" + "[0-9]" * len(rest[1:])
        patterns.append(f"{shard.split}-{pattern}.parquet")
    return list(dict.fromkeys(patterns))
