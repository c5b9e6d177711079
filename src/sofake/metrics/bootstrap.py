"""95% intervals. Whole groups are resampled, because a photograph's rows succeed and fail together."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from sofake.metrics.ranking import Array

Replicates = dict[str, list[float | None]]


def replicates(
    statistic: Callable[[Array], Mapping[str, float | None]], groups: Array, count: int = 1000
) -> Replicates:
    """The statistic, which is given row numbers, on each resample. A single group cannot be resampled.

    The same groups always give the same resamples, which is what makes a comparison of two results paired.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    # The one NumPy generator whose stream is frozen, so that results stored years apart still pair up.
    rng = np.random.RandomState(0)
    drawn: Replicates = defaultdict(list)
    for _ in range(count if len(names) > 1 else 0):
        times = np.bincount(rng.randint(len(names), size=len(names), dtype=np.int64), minlength=len(names))
        for key, value in statistic(np.repeat(np.arange(len(groups)), times[group_of])).items():
            drawn[key].append(value)
    return dict(drawn)


def percentiles(drawn: Replicates) -> dict[str, list[float]]:
    defined = {key: [value for value in values if value is not None] for key, values in drawn.items()}
    return {key: np.percentile(values, [2.5, 97.5]).tolist() for key, values in defined.items() if values}
