"""95% intervals. Whole groups are resampled, because a photograph's rows succeed and fail together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from sofake.core.batching import batched
from sofake.metrics.ranking import RANKING_KEYS, Array, rank_pairs
from sofake.metrics.scores import forgery_scores, tallied_scores, tally
from sofake.metrics.table import Table

Replicates = dict[str, list[float | None]]

RESAMPLES = 1000
SLICE_RESAMPLES = 200
_RESAMPLES_AT_ONCE = 10


def resamples(groups: int, count: int) -> Iterator[Array]:
    """How many times each group is drawn, in each of `count` resamples. A single group cannot be resampled.

    As many groups always give the same resamples, so the replicates of two results on the same data pair up.
    """
    # The one NumPy generator whose stream is frozen, so that results stored years apart still pair up.
    rng = np.random.RandomState(0)
    for _ in range(count if groups > 1 else 0):
        # A group is drawn once on average and never 256 times. Bytes keep a million counts in the processor's cache.
        yield np.bincount(rng.randint(groups, size=groups, dtype=np.int64), minlength=groups).astype(np.uint8)


def replicates(
    statistic: Callable[[Array], Mapping[str, float | None]], groups: Array, count: int = RESAMPLES
) -> Replicates:
    """Any statistic, which is given row numbers, on each resample."""
    names, group_of = np.unique(groups, return_inverse=True)
    drawn: Replicates = defaultdict(list)
    for times in resamples(len(names), count):
        for key, value in statistic(np.repeat(np.arange(len(groups)), times[group_of])).items():
            drawn[key].append(value)
    return dict(drawn)


def score_replicates(table: Table, groups: Array, count: int = RESAMPLES) -> Replicates:
    """The table's scores on each resample: what `replicates` gives for `summarise`, in far less time."""
    names, group_of = np.unique(groups, return_inverse=True)
    if len(names) < 2:
        return {}
    tallies = tally(table, group_of)
    sum_names = list(tallies)
    by_group = np.stack([tallies.pop(name) for name in sum_names])
    chances = forgery_scores(table)
    ranked = rank_pairs(*chances, group_of) if chances else None
    sums, rankings = [], []
    stream = resamples(len(names), count)
    for batch in batched(stream, _RESAMPLES_AT_ONCE):
        sums.append(by_group @ np.array(batch, float).T)
        rankings += [ranked.resampled(times) if ranked else {} for times in batch]
    scores = tallied_scores(dict(zip(sum_names, np.hstack(sums), strict=True)))
    drawn = {key: [None if np.isnan(value) else value for value in values.tolist()] for key, values in scores.items()}
    return drawn | {key: [ranking.get(key) for ranking in rankings] for key in RANKING_KEYS}


def percentiles(drawn: Replicates) -> dict[str, list[float]]:
    """The 95% interval of each score that is defined on some resample."""
    defined = {key: [value for value in values if value is not None] for key, values in drawn.items()}
    return {key: np.percentile(values, [2.5, 97.5]).tolist() for key, values in defined.items() if values}
