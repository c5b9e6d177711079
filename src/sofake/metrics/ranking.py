"""Real against fake, from probabilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BINS = 15


def roc(fake: Array, scores: Array) -> tuple[Array, Array]:
    """False and true positives at each distinct threshold, from none flagged to all."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    hits = np.cumsum(fake[order])[ends]
    return np.append(0, ends + 1 - hits), np.append(0, hits)


def reliability(fake: Array, scores: Array) -> tuple[Array, Array, Array]:
    """For each occupied bin: its rows, their mean score, and the share of them that are fake."""
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    rows = np.bincount(bins)
    used = rows > 0
    return rows[used], np.bincount(bins, scores)[used] / rows[used], np.bincount(bins, fake)[used] / rows[used]


def ranking_scores(fake: Array, scores: Array) -> dict[str, float]:
    """Only `ece` is defined unless both real and fake images are present."""
    rows, stated, observed = reliability(fake, scores)
    result = {"ece": float(rows @ np.abs(stated - observed) / len(scores))}
    if fake.all() or not fake.any():
        return result
    false, true = roc(fake, scores)
    false_rate, true_rate = false / false[-1], true / true[-1]
    return result | {
        "auroc": float(np.diff(false_rate) @ (true_rate[1:] + true_rate[:-1]) / 2),
        "average_precision": float(np.diff(true_rate) @ (true[1:] / (true + false)[1:])),
        "tpr_at_1pct_fpr": float(true_rate[false_rate <= 0.01].max()),
    }
