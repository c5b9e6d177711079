"""How well probabilities rank fake above real: among images, and among the pixels of one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]

RANKING_KEYS = ("auroc", "average_precision", "tpr_at_1pct_fpr")
"""The scores that depend on the order of the images, and so are no sum over them."""

_BINS = 15
_PIXELS_AT_ONCE = 1 << 20


class RankedImages:
    """The real images, or some of the fake ones, from the most suspect to the least."""

    def __init__(self, scores: Array, groups: Array) -> None:
        """`groups` numbers each image's group from 0."""
        order = np.argsort(-scores, kind="stable")
        self.scores, self.groups = scores[order], groups[order]

    def running_count(self, times: Array) -> Array:
        """How many images there are among the first 0, 1, 2 and so on, if each group is taken so many `times`."""
        counts = np.zeros(len(self.scores) + 1, np.int32)
        np.cumsum(times.take(self.groups), dtype=np.int32, out=counts[1:])
        return counts.astype(float)

    def above(self, thresholds: Array, *, or_equal: bool = False) -> Array:
        """How many of the images score above each threshold."""
        return np.searchsorted(-self.scores, -thresholds, side="right" if or_equal else "left")


class RankedPairs:
    """Fake images against real ones. They are sorted once, so that any resample is scored in linear time."""

    def __init__(self, fakes: RankedImages, reals: RankedImages) -> None:
        self.fakes, self.reals = fakes, reals
        thresholds = np.unique(fakes.scores)[::-1]
        self._fakes_flagged = fakes.above(thresholds, or_equal=True)
        self._reals_flagged = reals.above(thresholds, or_equal=True)
        self._reals_above = reals.above(thresholds)

    def scores(self, fake_counts: Array, real_counts: Array) -> dict[str, float]:
        """`RANKING_KEYS`, from each side's `running_count`; nothing unless both sides have an image."""
        fakes, reals = fake_counts[-1], real_counts[-1]
        if not fakes or not reals:
            return {}
        true, false = fake_counts.take(self._fakes_flagged), real_counts.take(self._reals_flagged)
        newly_flagged = np.diff(true, prepend=0)
        # A real image with the same score as a fake one counts as half a mistake.
        wrong_pairs = (newly_flagged @ false + newly_flagged @ real_counts.take(self._reals_above)) / 2
        precision = true / np.maximum(true + false, 1)
        strict_thresholds = np.searchsorted(false, reals // 100, side="right")
        return {
            "auroc": float(1 - wrong_pairs / (fakes * reals)),
            "average_precision": float(newly_flagged @ precision / fakes),
            "tpr_at_1pct_fpr": float(true[strict_thresholds - 1] / fakes) if strict_thresholds else 0.0,
        }

    def resampled(self, times: Array) -> dict[str, float]:
        """The scores if each group is taken so many `times`."""
        return self.scores(self.fakes.running_count(times), self.reals.running_count(times))

    def auroc_shares(self, groups: int) -> tuple[Array, Array]:
        """The AUROC split among the groups in two ways: by the fake image of each pair, and by the real one."""
        pairs = len(self.fakes.scores) * len(self.reals.scores)
        reals_below = len(self.reals.scores) - _midrank(self.reals, self.fakes.scores)
        fakes_above = _midrank(self.fakes, self.reals.scores)
        return (
            np.bincount(self.fakes.groups, reals_below, groups) / pairs,
            np.bincount(self.reals.groups, fakes_above, groups) / pairs,
        )


def rank_pairs(fake: Array, scores: Array, groups: Array) -> RankedPairs:
    """All the fake rows against all the real ones."""
    return RankedPairs(RankedImages(scores[fake], groups[fake]), RankedImages(scores[~fake], groups[~fake]))


def _midrank(side: RankedImages, scores: Array) -> Array:
    return np.asarray((side.above(scores) + side.above(scores, or_equal=True)) / 2)


def roc(fake: Array, scores: Array) -> tuple[Array, Array]:
    """False and true positives at each distinct threshold, from none flagged to all."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    hits = np.cumsum(fake[order])[ends]
    return np.append(0, ends + 1 - hits), np.append(0, hits)


def calibration_bins(scores: Array) -> Array:
    """The number of the bin that each probability falls in."""
    return np.asarray(np.minimum((scores * _BINS).astype(np.uint8), _BINS - 1))


def reliability(fake: Array, scores: Array) -> tuple[Array, Array, Array]:
    """For each occupied bin: its rows, their mean score, and the share of them that are fake."""
    bins = calibration_bins(scores)
    rows = np.bincount(bins)
    used = rows > 0
    return rows[used], np.bincount(bins, scores)[used] / rows[used], np.bincount(bins, fake)[used] / rows[used]


def ranking_scores(fake: Array, scores: Array) -> dict[str, float]:
    """`ece`, and `RANKING_KEYS` if both real and fake images are present."""
    rows, stated, observed = reliability(fake, scores)
    ece = float(rows @ np.abs(stated - observed) / len(scores))
    one_group, once = np.zeros(len(scores), int), np.ones(1, np.uint8)
    return {"ece": ece} | rank_pairs(fake, scores, one_group).resampled(once)


def pixel_auroc(heat: Array, edited: Array) -> float:
    """The chance that an edited pixel is hotter than an untouched one, with a tie counted as half.

    Args:
        heat: at any size. It is stretched over the mask, bilinearly.
        edited: the true mask, which must have pixels of both kinds.
    """
    if heat.shape != edited.shape:
        heat = np.asarray(
            Image.fromarray(heat.astype(np.float32)).resize(edited.shape[::-1], Image.Resampling.BILINEAR)
        )
    inside, outside = np.sort(heat[edited]), np.sort(heat[~edited])
    half_wins = 0
    for start in range(0, len(inside), _PIXELS_AT_ONCE):
        values = inside[start : start + _PIXELS_AT_ONCE]
        half_wins += int(outside.searchsorted(values, "left").sum() + outside.searchsorted(values, "right").sum())
    return half_wins / (2 * len(inside) * len(outside))
