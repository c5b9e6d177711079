"""Whether the gap between two detectors on the same images could be chance.

If the two are equally good, each group's two sets of answers might as well have come the other way round. The p-value
is the share of all such swaps that leave a gap at least as wide. That holds however few the groups are: with two it is
never under 0.5, and it takes six to get under 0.05.
"""

import math
from collections.abc import Sequence

import numpy as np

from sofake.metrics.ranking import Array, rank_pairs
from sofake.metrics.scores import Tallies, forgery_scores, tallied_scores, tally
from sofake.metrics.table import Table

ROUNDING = 1e-9
"""Scores that are closer than this are equal."""

_MOST_BLOCKS = 256
_MOST_SWAPS = 2**14
_AUROC_SHARES = ("auroc_by_fakes", "auroc_by_reals")


def block_tallies(table: Table, groups: Array) -> Tallies:
    """What the test needs of one detector: its sums for each group.

    Many groups are dealt into a fixed number of blocks, which are swapped whole. The test stays exact, and small.

    Args:
        table: the detector's rows.
        groups: each row's group, numbered from 0 in an order that depends on the data alone.
    """
    blocks = groups % _MOST_BLOCKS
    tallies = tally(table, blocks)
    chances = forgery_scores(table)
    if chances and chances[0].any() and not chances[0].all():
        shares = rank_pairs(*chances, blocks).auroc_shares(len(tallies["rows"]))
        tallies |= dict(zip(_AUROC_SHARES, shares, strict=True))
    return tallies


def swap_test(ours: Tallies, theirs: Tallies, key: str) -> float | None:
    """The two-sided p-value of the gap in a score, from each detector's `block_tallies`.

    Returns:
        None if the tallies do not give that score.
    """
    if key == "auroc":
        return _auroc_test(ours, theirs)
    names = sorted((ours.keys() | theirs.keys()) - set(_AUROC_SHARES))
    nothing = np.zeros_like(ours["rows"])
    first, second = (np.array([side.get(name, nothing) for name in names]) for side in (ours, theirs))
    differences = (second - first)[:, (first != second).any(axis=0)]
    moved = differences @ _swaps(differences.shape[1]).T

    def score(sums: Array) -> Array:
        return tallied_scores(dict(zip(names, sums, strict=True))).get(key, np.array([np.nan]))

    gaps = score(first.sum(axis=1, keepdims=True) + moved) - score(second.sum(axis=1, keepdims=True) - moved)
    return None if np.isnan(gaps[0]) else _share_as_wide(gaps, gaps[0])


def swap_test_bound(gap: float, resampled_gaps: Sequence[float], groups: int) -> float:
    """A cautious p-value, for a gap of which only bootstrap replicates are known.

    By Hoeffding's inequality, flipping the signs of the groups' parts of a gap gives a p-value of at most
    2 exp(-gap² / 2S), where S is the sum of the parts' squares. S is their variance, which the bootstrap estimates,
    plus gap² / groups.

    Args:
        gap: the difference between the two scores.
        resampled_gaps: the same on each resample.
        groups: how many groups the score rests on.
    """
    if abs(gap) < ROUNDING:
        return 1.0
    squares = float(np.var(resampled_gaps)) + gap**2 / groups
    return max(min(2 * math.exp(-(gap**2) / (2 * squares)), 1.0), 1 / _MOST_SWAPS)


def _auroc_test(ours: Tallies, theirs: Tallies) -> float | None:
    """Two detectors' probabilities are on different scales, so their groups' shares of the AUROC are swapped instead.

    The gap must stand out from the noise of the fake images, of the real ones, and of both together.
    """
    if not all(name in side for name in _AUROC_SHARES for side in (ours, theirs)):
        return None
    by_fakes, by_reals = (ours[name] - theirs[name] for name in _AUROC_SHARES)
    signs = 1 - 2 * _swaps(len(by_fakes))
    return max(_share_as_wide(signs @ parts, by_fakes.sum()) for parts in (by_fakes, by_reals, by_fakes + by_reals))


def _swaps(blocks: int) -> Array:
    """Which blocks to swap, a row for each trial: every way, or a seeded sample of many. The first swaps none."""
    if 2**blocks <= _MOST_SWAPS:
        return (np.arange(2**blocks)[:, None] >> np.arange(blocks) & 1).astype(float)
    swaps = np.random.RandomState(0).randint(2, size=(_MOST_SWAPS, blocks), dtype=np.uint8)
    swaps[0] = 0
    return swaps.astype(float)


def _share_as_wide(gaps: Array, observed: float) -> float:
    """A swap that leaves the score undefined counts as wide, which errs toward chance."""
    return float(1 - np.mean(np.abs(gaps) < abs(observed) - ROUNDING))
