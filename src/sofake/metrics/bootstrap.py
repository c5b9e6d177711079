"""95% intervals. Whole groups are resampled, because a photograph's rows succeed and fail together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from sofake.metrics.ranking import Array

RESAMPLES = 1000


def resamples(groups: Array, count: int = RESAMPLES) -> Iterator[Array]:
    """Row numbers for each resample. They are the same for the same groups, which makes comparisons paired."""
    names, group_of = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(count):
        times = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        yield np.repeat(np.arange(len(groups)), times[group_of])


def intervals(
    statistic: Callable[[Array], Mapping[str, float | None]], groups: Array, count: int = RESAMPLES
) -> dict[str, list[float]]:
    """A percentile interval for each value of `statistic`, which is given row numbers. One group gives none."""
    values = defaultdict(list)
    for rows in resamples(groups, count if len(np.unique(groups)) > 1 else 0):
        for key, value in statistic(rows).items():
            if value is not None:
                values[key].append(value)
    return {key: np.percentile(seen, [2.5, 97.5]).tolist() for key, seen in values.items()}
