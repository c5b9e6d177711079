"""Each generator against the real images that it is distributed with, as the field's benchmarks report it."""

from dataclasses import dataclass

import numpy as np

from sofake.metrics.bootstrap import SLICE_RESAMPLES, Replicates, percentiles, resamples
from sofake.metrics.ranking import Array, Ranked, RankedPairs
from sofake.metrics.scores import Scores
from sofake.metrics.table import CODES, Table
from sofake.metrics.tallies import forgery_scores
from sofake.schema.labels import REAL

GENERATOR_KEYS = ("auroc", "average_precision", "accuracy_with_real")
NONE = -1
"""The number of a row's generator or subset, where it has none."""


@dataclass(frozen=True)
class Estimate:
    """`GENERATOR_KEYS`, with their 95% intervals."""

    scores: Scores
    intervals: dict[str, list[float]]


@dataclass(frozen=True)
class GeneratorScores:
    each: dict[int, Estimate]
    """By the generator's number."""
    real_rows: dict[int, int]
    """How many real images each was scored against."""
    mean: Estimate
    """Every generator counts the same, whatever its size."""


class _Side:
    """A generator's images, or the real images that some generators share."""

    def __init__(self, rows: Array, chances: Array, right: Array, groups: Array) -> None:
        self.ranked = Ranked(chances[rows], groups[rows])
        self._right_groups = groups[rows[right[rows]]]

    def resampled(self, times: Array) -> tuple[Array, float]:
        """The running count of the ranked images, and the share that got the right label."""
        counts = self.ranked.running_count(times)
        return counts, float(times.take(self._right_groups).sum() / max(counts[-1], 1))


def score_generators(table: Table, groups: Array, generators: Array, subsets: Array) -> GeneratorScores | None:
    """Score each generator's fakes against the real images of their subsets, or all real images if those have none.

    Args:
        table: the rows.
        groups: each row's group, numbered from 0.
        generators, subsets: the number of each row's generator and subset, or `NONE`.

    Returns:
        None if there is no real image, or no fake one that names its generator.
    """
    real = table["true"] == CODES.index(REAL)
    fakes_by_generator = rows_by_number(np.where(real, NONE, generators))
    if not fakes_by_generator or not real.any():
        return None
    right = ((table["predicted"] == CODES.index(REAL)) == real) & (table["predicted"] != CODES.index(None))
    stated = forgery_scores(table)
    chances = stated[1] if stated else np.zeros(len(table))
    keys = GENERATOR_KEYS if stated else ("accuracy_with_real",)

    reals_by_subset = rows_by_number(np.where(real, subsets, NONE))
    real_sides: dict[frozenset[int], _Side] = {}
    contests: dict[int, tuple[RankedPairs, _Side, _Side]] = {}
    for generator, rows in fakes_by_generator.items():
        own = frozenset(np.unique(subsets[rows]).tolist() & reals_by_subset.keys())
        if own not in real_sides:
            real_rows = np.concatenate([reals_by_subset[subset] for subset in own]) if own else np.flatnonzero(real)
            real_sides[own] = _Side(real_rows, chances, right, groups)
        fakes, reals = _Side(rows, chances, right, groups), real_sides[own]
        contests[generator] = RankedPairs(fakes.ranked, reals.ranked), fakes, reals

    def resampled(times: Array) -> Array:
        """A row of scores for each generator; NaN for one that is left with no fake or no real image."""
        shared = {side: side.resampled(times) for side in real_sides.values()}
        found = []
        for contest, fakes, reals in contests.values():
            (fake_counts, caught), (real_counts, passed) = fakes.resampled(times), shared[reals]
            scores = contest.scores(fake_counts, real_counts)
            if scores:
                scores["accuracy_with_real"] = (caught + passed) / 2
            found.append([scores.get(key, np.nan) for key in keys])
        return np.array(found)

    count = int(groups.max()) + 1
    whole = resampled(np.ones(count, np.uint8))
    drawn = np.array([resampled(times) for times in resamples(count, SLICE_RESAMPLES)]).reshape(-1, *whole.shape)
    # A generator that a resample happens to miss keeps its own score there, so that the mean is of the same ones.
    drawn_means = np.where(np.isnan(drawn), whole, drawn).mean(axis=1)
    return GeneratorScores(
        each={generator: _estimate(keys, whole[row], drawn[:, row]) for row, generator in enumerate(contests)},
        real_rows={generator: len(reals.ranked.scores) for generator, (_, _, reals) in contests.items()},
        mean=_estimate(keys, whole.mean(axis=0), drawn_means),
    )


def rows_by_number(numbers: Array) -> dict[int, Array]:
    """The rows that have each number, `NONE` aside."""
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    rows = dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))
    rows.pop(NONE, None)
    return rows


def _estimate(keys: tuple[str, ...], scores: Array, drawn: Array) -> Estimate:
    """`drawn` has a row for each resample, and a column for each key."""
    replicates: Replicates = {}
    for key, values in zip(keys, drawn.T, strict=True):
        replicates[key] = values[~np.isnan(values)].tolist()
    named = dict(zip(keys, scores.tolist(), strict=True))
    return Estimate({key: named.get(key) for key in GENERATOR_KEYS}, percentiles(replicates))
