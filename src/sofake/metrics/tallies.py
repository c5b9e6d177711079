"""The sums that the scores are made of.

Every score but the three that rank images is a function of a few sums over the rows. So a resample of the groups, or a
swap of two detectors' answers, is scored by adding up each group's sums again, without a look at the rows.
"""

from collections.abc import Iterator

import numpy as np

from sofake.imaging.boxes import iou
from sofake.metrics.explanation.faithfulness import COLUMNS as CLAIM_COLUMNS
from sofake.metrics.ranking import Array, calibration_bins
from sofake.metrics.table import FAKE_CODE, REAL_CODE, TAMPERED_CODE, UNPARSED_CODE, Table
from sofake.schema.labels import LABELS

Tallies = dict[str, Array]
"""Each sum, by name: one value for each group, or for each resample. A sum that is 0 throughout is left out."""
Terms = Iterator[tuple[str, Array]]
"""A sum's name, and what each row adds to it."""


def tally(table: Table, groups: Array | None = None) -> Tallies:
    """The sums for each group.

    Args:
        table: at least one row.
        groups: each row's group, numbered from 0; or None to put all the rows in one.
    """
    terms = (term for part in (_labels, _chances, _regions, _texts) for term in part(table))
    if groups is None:
        return {name: np.array([values.sum()], float) for name, values in terms if values.any()}
    return {name: np.bincount(groups, values) for name, values in terms if values.any()}


def forgery_scores(table: Table) -> tuple[Array, Array] | None:
    """Whether each image is fake, and the chance it was given. None for a detector that seldom gives one.

    An unreadable answer, and one without a chance, get the worst chance there is.
    """
    fake, readable = table["true"] != REAL_CODE, table["predicted"] != UNPARSED_CODE
    has_chance = readable & ~np.isnan(table["forged"])
    if not gives_chances(int(has_chance.sum()), int(readable.sum())):
        return None
    return fake, np.where(has_chance, table["forged"], ~fake)


def gives_chances(with_chance: int, readable: int) -> bool:
    return with_chance > 0 and 2 * with_chance >= readable


def _labels(table: Table) -> Terms:
    true, predicted = table["true"].copy(), table["predicted"].copy()  # a copy is contiguous, and quicker to scan
    fake, unparsed = true != REAL_CODE, predicted == UNPARSED_CODE
    yield "rows", np.ones(len(table))
    yield "fakes", fake
    yield "fakes_caught", fake & (predicted != REAL_CODE) & ~unparsed
    yield "unparsed", unparsed
    yield "two_class", table["two_class"]
    for code, label in enumerate(LABELS):
        yield f"true_{label}", true == code
        yield f"called_{label}", predicted == code
        yield f"hits_{label}", (true == code) & (predicted == code)


def _chances(table: Table) -> Terms:
    if (chances := forgery_scores(table)) is None:
        return
    fake, stated = chances
    bins, excess = calibration_bins(stated), stated - fake
    yield "has_chance", np.ones(len(table))
    for number in np.unique(bins):
        yield f"excess_chance_{number}", excess * (bins == number)


def _regions(table: Table) -> Terms:
    flagged = (table["predicted"] == TAMPERED_CODE) | (table["predicted"] == FAKE_CODE)
    yield "flagged", flagged
    for name in ("has_mask", "has_box", "has_heat"):
        yield name, table[name]
    yield from _mean("box_iou", table["box_iou"])
    yield from _mean("pixel_auroc", table["pixel_auroc"])
    if table["has_mask"].any():
        yield from _mean("false_mask_area", np.where(table["true"] == TAMPERED_CODE, np.nan, table["marked"]))
    shared, found, wanted = table["shared"], table["found"], table["wanted"]
    each = iou(shared, found, wanted)
    yield from _mean("iou", each * flagged)
    yield from _mean("iou_ungated", each)
    yield from _mean("pixel_f1", 2 * shared / (found + wanted) * flagged)
    yield "pixels_shared", np.nan_to_num(shared) * flagged
    yield "pixels_found", np.nan_to_num(found) * flagged
    yield "pixels_wanted", np.nan_to_num(wanted)


def _texts(table: Table) -> Terms:
    not_embedded = np.isinf(table["css"])
    yield "has_text", table["has_text"]
    yield "not_embedded", not_embedded
    yield from _mean("rouge_l", table["rouge_l"])
    yield from _mean("css", np.where(not_embedded, 0, table["css"]))
    yield from _mean("explanation_consistency", table["consistency"])
    yield from _mean("explanation_grounding", table["grounding"])
    yield from ((f"claims_{column}", table[column]) for column in CLAIM_COLUMNS)


def _mean(key: str, values: Array) -> Terms:
    """The two sums behind a score that is a mean. NaN marks a row that has no part in it."""
    counted = ~np.isnan(values)
    if counted.any():
        yield f"{key}_rows", counted
        yield f"{key}_sum", np.where(counted, values, 0)
