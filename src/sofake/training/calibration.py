"""Calibrating the head, choosing its mask threshold and scoring it, all on groups that each member never saw."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from sofake.core.labels import LABELS, REAL, TAMPERED
from sofake.core.masks import mask_iou
from sofake.models.evidence import EvidenceModel, Features
from sofake.models.findings import heat_mask
from sofake.training.features import MASK_SIDE, Batch

_MOST_ROWS = 50_000
_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


def calibrate(model: EvidenceModel, batches: Iterable[Batch]) -> dict[str, Any]:
    """Set the model's calibration and thresholds, and return its held-out scores."""
    from sklearn.linear_model import LogisticRegression

    logits, labels, ious, rows = _out_of_fold(model, batches)
    # Equal priors: how common each class was in training says nothing of what a user will bring.
    fitted = LogisticRegression(class_weight="balanced", max_iter=1000).fit(logits, labels)
    model.config.calibration = np.column_stack([fitted.coef_, fitted.intercept_]).tolist()
    probabilities = fitted.predict_proba(logits)
    right = probabilities.argmax(1) == labels
    clean, masked = np.array([not row["propagated"] for row in rows]), ~np.isnan(ious[:, 0])
    best = int(ious[masked].mean(0).argmax()) if masked.any() else _THRESHOLDS.index(0.5)
    model.config.mask_threshold = _THRESHOLDS[best]
    forged = 1 - probabilities[clean & (labels == LABELS.index(REAL)), LABELS.index(REAL)]
    model.config.real_quantiles = np.quantile(forged, np.linspace(0, 1, min(len(forged), 2000))).round(6).tolist()

    def scores(chosen: Any) -> dict[str, Any]:
        recalls = {label: right[chosen & (labels == index)] for index, label in enumerate(LABELS)}
        means = {f"recall_{label}": float(hits.mean()) for label, hits in recalls.items() if len(hits)}
        gated = (ious[:, best] * right)[chosen & masked]
        balanced = float(np.mean(list(means.values())))
        return {
            "rows": int(chosen.sum()),
            "balanced_accuracy": balanced,
            **means,
            "iou": float(gated.mean()) if len(gated) else None,
        }

    by_generator: dict[str, Any] = defaultdict(lambda: np.zeros(len(rows), dtype=bool))
    for index, row in enumerate(rows):
        if row["generator"] and clean[index]:
            by_generator[row["generator"]][index] = True
    return scores(clean) | {
        "propagated": None if clean.all() else scores(~clean),
        "by_generator": {name: scores(chosen) for name, chosen in sorted(by_generator.items())},
    }


@torch.no_grad()
def _out_of_fold(model: EvidenceModel, batches: Iterable[Batch]) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
    logits, labels, ious, rows = [], [], [], []
    for batch in batches:
        for index, row in enumerate(batch.rows):
            member = model.members[model.fold_of(row["group"])]
            scores, heat = member(Features(*(tensor[index : index + 1].float() for tensor in batch.features)))
            truth = batch.masks[index].cpu().numpy() > 0.5
            masks = (heat_mask(heat[0].cpu().numpy(), (MASK_SIDE, MASK_SIDE), level) for level in _THRESHOLDS)
            known = LABELS[batch.labels[index]] == TAMPERED and truth.any()
            ious.append([mask_iou(mask, truth) for mask in masks] if known else [np.nan] * len(_THRESHOLDS))
            logits.append(scores[0].tolist())
            labels.append(int(batch.labels[index]))
            rows.append(row)
        if len(rows) >= _MOST_ROWS:
            break
    return np.array(logits), np.array(labels), np.array(ious), rows
