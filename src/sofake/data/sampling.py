"""A seeded sample, balanced by class and spread over generators, from as few row groups as will do."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from sofake.core.hashing import seeded
from sofake.core.labels import LABELS
from sofake.data.source import Part, Shard, read_strata

_SURVEYED_ROWS = 20_000
# Rare generators are worth fetching extra row groups for, up to this many times the rows that are kept.
_MOST_FETCHED = 1.8


def choose_rows(shards: Sequence[Shard], per_class: int, seed: int) -> list[tuple[Part, set[int]]]:
    """The parts to read, each with the rows to keep. Only the label and generator columns are read to decide."""
    rng = seeded("sample", seed)
    parts, codes, strata = _survey(shards, per_class, rng)
    if not strata:
        return []
    held = np.array([np.bincount(rows[rows >= 0], minlength=len(strata)) for rows in codes])
    classes = np.array([[label == name for name in LABELS] for label, _ in strata], dtype=int)
    chosen = _cover(held, classes, per_class, np.array([max(part.rows, 1) for part in parts]))
    quotas = _spread(held[chosen].sum(0), classes, per_class)
    kept: dict[int, set[int]] = defaultdict(set)
    for code, quota in enumerate(quotas):
        rows = [(index, int(row)) for index in chosen for row in np.flatnonzero(codes[index] == code)]
        for pick in rng.choice(len(rows), quota, replace=False):
            kept[rows[pick][0]].add(rows[pick][1])
    return [(parts[index], rows) for index, rows in sorted(kept.items())]


def _survey(
    shards: Sequence[Shard], per_class: int, rng: np.random.Generator
) -> tuple[list[Part], list[Any], list[Any]]:
    """Files in random order, until they hold plenty to choose from. Each row gets its stratum's number, or -1."""
    parts, codes = [], []
    numbers: dict[tuple[str, str | None], int] = {}
    seen: Counter[str] = Counter()
    for index in tqdm(rng.permutation(len(shards)), desc="Reading labels", unit="file", leave=False):
        listed = shards[index].parts()
        for part in (listed[number] for number in rng.permutation(len(listed))):
            strata = read_strata(part)
            parts.append(part)
            codes.append(np.array([numbers.setdefault(s, len(numbers)) if s else -1 for s in strata], dtype=np.int32))
            seen.update(stratum[0] for stratum in strata if stratum)
        if seen.total() >= max(_SURVEYED_ROWS, 20 * per_class) and all(seen[label] >= per_class for label in LABELS):
            break
    return parts, codes, list(numbers)


def _cover(held: Any, classes: Any, per_class: int, sizes: Any) -> list[int]:
    """Greedily, the parts that give the most wanted rows for each row fetched."""
    wanted = _spread(held.sum(0), classes, per_class)
    lacking, budget = wanted @ classes, _MOST_FETCHED * wanted.sum()
    by_class, free, chosen = held @ classes, np.ones(len(held), dtype=bool), list[int]()
    while wanted.any():
        gain = (np.minimum(held, wanted).sum(1) + np.minimum(by_class, lacking).sum(1)) * free / sizes
        best = int(gain.argmax())
        budget -= sizes[best]
        if budget < 0 and not lacking.any():
            break
        chosen.append(best)
        free[best] = False
        wanted, lacking = (wanted - held[best]).clip(0), (lacking - by_class[best]).clip(0)
    return chosen


def _spread(available: Any, classes: Any, per_class: int) -> Any:
    """Each class's rows shared equally among its generators, with what the rare ones lack going to the rest."""
    quotas = np.zeros_like(available)
    for members in map(np.flatnonzero, classes.T):
        left = per_class
        for done, stratum in enumerate(members[np.argsort(available[members], kind="stable")]):
            quotas[stratum] = min(available[stratum], -(-left // (len(members) - done)))
            left -= quotas[stratum]
    return quotas
