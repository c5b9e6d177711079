"""Dividing rows into splits, so that a group and its near copies are never in two of them."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from sofake.core.config import Settings
from sofake.core.errors import SofakeError
from sofake.core.hashing import digest
from sofake.data.source import Selection
from sofake.data.writing.clusters import Clusters

SplitName = Literal["train", "validation", "test"]
Shares = Mapping[SplitName, float]

_KEY = np.dtype([("row", "i4"), ("group", "S20"), ("label", "S32")])


class SplitShares(Settings):
    """Each split's share of the groups. The shares need not add up to 1."""

    splits: dict[SplitName, PositiveFloat] = Field(min_length=1)


def split_sizes(groups: int, shares: Shares) -> dict[str, int]:
    """How many of `groups` each split gets, the largest split first. None is left empty if there are enough."""
    largest, *others = sorted(shares, key=lambda split: -shares[split])
    fewest = 1 if groups >= len(shares) else 0
    total = sum(shares.values())
    sizes: dict[str, int] = {split: max(round(groups * shares[split] / total), fewest) for split in others}
    return {largest: groups - sum(sizes.values()), **sizes}


def split_by_group(
    rows: Iterable[Selection], clusters: Clusters, shares: Shares, seed: int, *, allow_empty: bool = False
) -> dict[str, list[Selection]]:
    """Deal whole clusters into splits, class by class, so that each split gets its share of every class.

    Args:
        rows: The rows to divide.
        clusters: Which of them belong together.
        shares: Each split's share of the groups.
        seed: Decides which groups go where.
        allow_empty: Whether a split may be left with no row.

    Returns:
        The rows of each split.
    """
    keyed = [(selection, _group_keys(selection, clusters, seed)) for selection in rows]
    keys = np.concatenate([np.empty(0, _KEY), *(part_keys for _, part_keys in keyed)])
    groups, first_rows = np.unique(keys["group"], return_index=True)
    labels = keys["label"][first_rows]
    names: list[str] = list(shares)
    split_of_group = np.empty(len(groups), dtype=int)
    for label in np.unique(labels):
        # A group's key is a hash, so the order of the keys is a shuffle.
        sizes = split_sizes(int(np.sum(labels == label)), shares)
        split_of_group[labels == label] = np.repeat([names.index(name) for name in sizes], list(sizes.values()))

    splits: dict[str, list[Selection]] = {name: [] for name in names}
    for selection, part_keys in keyed:
        split_of_row = split_of_group[np.searchsorted(groups, part_keys["group"])]
        for number in np.unique(split_of_row):
            only = part_keys["row"][split_of_row == number].tolist()
            splits[names[number]].append(Selection(selection.part, only))
    empty = [name for name in names if not splits[name]]
    if empty and not allow_empty:
        raise SofakeError(
            f"The rows are in {len(groups)} groups, which is too few to give '{empty[0]}' any. Near copies count "
            "as one group, and so does a photograph with its edits. "
            "Ask for fewer --splits, or name a finer grouping with --columns group=NAME."
        )
    return splits


def _group_keys(selection: Selection, clusters: Clusters, seed: int) -> np.ndarray:
    """Each selected row's number, a hash of its cluster, and the labels that the cluster holds."""
    keys = [(row, digest(seed, cluster.name), cluster.labels) for row, cluster in clusters.of(selection)]
    return np.array(keys, _KEY)
