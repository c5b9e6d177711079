"""The scores. docs/metrics.md defines each; raise `METRIC_VERSION` when a definition changes."""

from collections import defaultdict

import numpy as np

from sofake.imaging.boxes import iou
from sofake.metrics.ranking import RANKING_KEYS, Array, ranking_scores
from sofake.metrics.table import Table
from sofake.metrics.tallies import Tallies, forgery_scores, tally
from sofake.schema.labels import LABELS

METRIC_VERSION = 2

Scores = dict[str, float | None]

_TEXT_MEANS = ("rouge_l", "css", "explanation_consistency", "explanation_grounding")
BESIDE_FAITHFULNESS = ("explanation_claims", "explanation_faithfulness_shuffled", "explanation_faithfulness_constant")
"""They put `explanation_faithfulness` in context, and rank nothing."""

KEYS = {
    "detection": (
        *("accuracy", "balanced_accuracy", "f1_macro"),
        *(f"{score}_{label}" for score in ("f1", "recall") for label in LABELS),
        *("binary_accuracy", "binary_balanced_accuracy"),
        *(*RANKING_KEYS, "ece", "unparsed"),
    ),
    "localization": ("iou", "pixel_f1", "ciou", "iou_ungated", "pixel_auroc", "box_iou", "false_mask_area"),
    "explanation": (*_TEXT_MEANS, "explanation_faithfulness", *BESIDE_FAITHFULNESS),
}
ALL_KEYS = tuple(key for keys in KEYS.values() for key in keys)
LOWER_IS_BETTER = ("ece", "unparsed", "false_mask_area")


def summarise(table: Table) -> Scores:
    """Every score of these rows, with None where one is undefined."""
    scores: Scores = dict.fromkeys(ALL_KEYS)
    if not len(table):
        return scores
    scores |= {key: float(value) for key, [value] in tallied_scores(tally(table)).items() if not np.isnan(value)}
    if chances := forgery_scores(table):
        scores |= ranking_scores(*chances)
    return scores


def tallied_scores(tallies: Tallies) -> dict[str, Array]:
    """All the scores but `RANKING_KEYS`, for each set of sums. NaN stands where one is undefined."""
    sums = defaultdict(lambda: np.zeros_like(tallies["rows"]), tallies)
    with np.errstate(invalid="ignore", divide="ignore"):
        return _real_or_fake(sums) | _three_classes(sums) | _localization(sums) | _explanation(sums)


def _real_or_fake(sums: Tallies) -> dict[str, Array]:
    recalls = [sums["fakes_caught"] / sums["fakes"], sums["hits_real"] / sums["true_real"]]
    miscalibration = sum(np.abs(values) for name, values in sums.items() if name.startswith("excess_chance"))
    return {
        "unparsed": sums["unparsed"] / sums["rows"],
        "binary_accuracy": (sums["fakes_caught"] + sums["hits_real"]) / sums["rows"],
        "binary_balanced_accuracy": _mean_of_defined(recalls),
        "ece": miscalibration / sums["has_chance"],
    }


def _three_classes(sums: Tallies) -> dict[str, Array]:
    recalls, f1s = {}, {}
    for label in LABELS:
        hits, true, called = sums[f"hits_{label}"], sums[f"true_{label}"], sums[f"called_{label}"]
        recalls[f"recall_{label}"] = hits / true
        f1s[f"f1_{label}"] = _only_if(true > 0, 2 * hits / (true + called))
    overall = {
        "accuracy": sum(sums[f"hits_{label}"] for label in LABELS) / sums["rows"],
        "balanced_accuracy": _mean_of_defined(list(recalls.values())),
        "f1_macro": _mean_of_defined(list(f1s.values())),
    }
    return {key: _only_if(sums["two_class"] == 0, values) for key, values in (recalls | f1s | overall).items()}


def _localization(sums: Tallies) -> dict[str, Array]:
    # A detector that flags edits and never draws one has no such score. One that flags nothing has missed them all.
    draws_masks = (sums["has_mask"] > 0) | (sums["flagged"] == 0)
    draws_boxes = (sums["has_box"] > 0) | (sums["flagged"] == 0)
    pooled = iou(sums["pixels_shared"], sums["pixels_found"], sums["pixels_wanted"])
    return {
        **{key: _only_if(draws_masks, _mean(sums, key)) for key in ("iou", "pixel_f1", "iou_ungated")},
        "ciou": _only_if(draws_masks & (sums["iou_rows"] > 0), pooled),
        "pixel_auroc": _only_if(sums["has_heat"] > 0, _mean(sums, "pixel_auroc")),
        "box_iou": _only_if(draws_boxes, _mean(sums, "box_iou")),
        "false_mask_area": _only_if(sums["has_mask"] > 0, _mean(sums, "false_mask_area")),
    }


def _explanation(sums: Tallies) -> dict[str, Array]:
    scores = {key: _mean(sums, key) for key in _TEXT_MEANS}
    scores |= {
        "explanation_faithfulness": sums["claims_agreed"] / sums["claims_made"],
        "explanation_claims": sums["claims_made"] / sums["rows"],
        "explanation_faithfulness_shuffled": sums["claims_shuffled_agreed"] / sums["claims_shuffled_made"],
        "explanation_faithfulness_constant": sums["claims_constant_agreed"] / sums["claims_constant_made"],
    }
    scores["css"] = _only_if(sums["not_embedded"] == 0, scores["css"])
    return {key: _only_if(sums["has_text"] > 0, values) for key, values in scores.items()}


def _mean(sums: Tallies, key: str) -> Array:
    return np.asarray(sums[f"{key}_sum"] / sums[f"{key}_rows"])


def _mean_of_defined(scores: list[Array]) -> Array:
    return np.asarray(np.nansum(scores, axis=0) / np.sum(~np.isnan(scores), axis=0))


def _only_if(defined: Array, values: Array) -> Array:
    return np.where(defined, values, np.nan)
