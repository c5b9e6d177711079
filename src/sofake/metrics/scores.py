"""The scores. docs/metrics.md defines each; raise `METRIC_VERSION` when a definition changes."""

from typing import Any

import numpy as np

from sofake.core.boxes import iou
from sofake.core.labels import FAKE, LABELS, REAL, TAMPERED
from sofake.metrics.ranking import Array, ranking_scores
from sofake.metrics.table import CODES, Table

METRIC_VERSION = 1

Scores = dict[str, float | None]

KEYS = {
    "detection": (
        *("accuracy", "balanced_accuracy", "f1_macro"),
        *(f"{score}_{label}" for score in ("f1", "recall") for label in LABELS),
        *("binary_accuracy", "binary_balanced_accuracy"),
        *("auroc", "average_precision", "tpr_at_1pct_fpr", "ece", "unparsed"),
    ),
    "localization": ("iou", "pixel_f1", "ciou", "iou_ungated", "box_iou", "false_mask_area"),
    "explanation": ("rouge_l", "css", "explanation_consistency", "explanation_grounding"),
}
ALL_KEYS = tuple(key for keys in KEYS.values() for key in keys)
LOWER_IS_BETTER = ("ece", "unparsed", "false_mask_area")

_REAL, _TAMPERED, _FAKE, _NONE = map(CODES.index, (REAL, TAMPERED, FAKE, None))


def summarise(table: Table) -> Scores:
    found = _detection(table) | _localization(table) | _explanation(table) if len(table) else {}
    return {key: found.get(key) for key in ALL_KEYS}


def forgery_scores(table: Table) -> tuple[Array, Array] | None:
    """Whether each image is fake, and the chance it was given. An unreadable answer gets the worst chance there is."""
    fake, absent, readable = table["true"] != _REAL, np.isnan(table["forged"]), table["predicted"] != _NONE
    if not readable.any() or (absent & readable).any():
        return None
    return fake, np.where(readable, table["forged"], ~fake)


def _mean(values: Any) -> float | None:
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) and np.isfinite(values).all() else None


def _detection(table: Table) -> Scores:
    true, predicted = table["true"], table["predicted"]
    fake, unparsed = true != _REAL, predicted == _NONE
    agreed = ((predicted != _REAL) == fake) & ~unparsed
    scores: Scores = {
        "unparsed": float(unparsed.mean()),
        "binary_accuracy": float(agreed.mean()),
        "binary_balanced_accuracy": float(np.mean([agreed[side].mean() for side in (fake, ~fake) if side.any()])),
    }
    if chances := forgery_scores(table):
        scores |= ranking_scores(*chances)
    if table["two_class"].any():
        return scores
    recalls, f1s = {}, {}
    for code, label in enumerate(LABELS):
        if wanted := np.count_nonzero(true == code):
            hits = np.count_nonzero((true == code) & (predicted == code))
            recalls[f"recall_{label}"] = float(hits / wanted)
            f1s[f"f1_{label}"] = float(2 * hits / (wanted + np.count_nonzero(predicted == code)))
    return (
        scores
        | recalls
        | f1s
        | {
            "accuracy": float((true == predicted).mean()),
            "balanced_accuracy": sum(recalls.values()) / len(recalls),
            "f1_macro": sum(f1s.values()) / len(f1s),
        }
    )


def _localization(table: Table) -> Scores:
    flagged = (table["predicted"] == _TAMPERED) | (table["predicted"] == _FAKE)
    # A detector that flags edits and never draws one has no such score. One that flags nothing has missed them all.
    draws_masks, draws_boxes = (table[name].any() or not flagged.any() for name in ("has_mask", "has_box"))
    scores: Scores = {"box_iou": _mean(table["box_iou"]) if draws_boxes else None}
    if not draws_masks:
        return scores
    if table["has_mask"].any():
        scores["false_mask_area"] = _mean(table["marked"][table["true"] != _TAMPERED])
    edited = ~np.isnan(table["wanted"])
    if not edited.any():
        return scores
    shared, found, wanted = (table[name][edited] for name in ("shared", "found", "wanted"))
    each, gate = iou(shared, found, wanted), flagged[edited]
    return scores | {
        "iou": _mean(each * gate),
        "pixel_f1": _mean(2 * shared / (found + wanted) * gate),
        "ciou": float(iou(shared[gate].sum(), found[gate].sum(), wanted.sum())),
        "iou_ungated": _mean(each),
    }


def _explanation(table: Table) -> Scores:
    if not table["has_text"].any():
        return {}
    return {
        "rouge_l": _mean(table["rouge_l"]),
        "css": _mean(table["css"]),
        "explanation_consistency": _mean(table["consistency"]),
        "explanation_grounding": _mean(table["grounding"]),
    }
