"""Calibrating the head, setting its thresholds and scoring it, all on out-of-fold predictions.

Every row has been seen by some member of the shipped ensemble, and one member alone is not an ensemble: its scores
spread more widely. So each fold is predicted by an ensemble that was trained in the same way without that fold.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sofake.core.errors import SofakeError
from sofake.imaging.masks import mask_iou
from sofake.metrics.ranking import ranking_scores
from sofake.models.head.modeling import EvidenceModel, average, smooth_heat
from sofake.models.head.predictor import heat_mask
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, LABELS, REAL, TAMPERED
from sofake.storage.head import HeldOut, HeldOutScores
from sofake.training.head.examples import ExampleInfo
from sofake.training.head.features import MASK_SIDE, FeatureBatch
from sofake.training.head.folds import FoldPlan, HeldOutFolds
from sofake.training.head.recipe import HeadRecipe

_MOST_ROWS = 50_000
_MOST_QUANTILES = 2000
_MASK_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_UNSEEN_CLASS_LOGIT = -100.0
_FEWEST_PHOTOGRAPHS = 20
_REFERENCES = 768
_FAMILIAR_QUANTILE = 0.98


@dataclass
class FoldPrediction:
    row: ExampleInfo
    logits: list[float]
    ious: list[float] | None
    """At each mask threshold, if the row has the mask of an edit."""
    summary: Tensor | None
    """Kept for the rows that become references."""


@torch.no_grad()
def out_of_fold_predict(
    members: Mapping[HeldOutFolds, nn.Module], plan: FoldPlan, batches: Iterable[FeatureBatch], smoothing: float
) -> list[FoldPrediction]:
    """Predict each row with those of the members that never saw its fold."""
    predictions: list[FoldPrediction] = []
    references = 0
    for batch in batches:
        outputs = {held_out: member(batch.features) for held_out, member in members.items()}
        by_fold = {
            fold: average([logits for held_out, logits in outputs.items() if fold in held_out])
            for fold in set(map(plan.fold, batch.rows))
        }
        for index, row in enumerate(batch.rows):
            logits = by_fold[plan.fold(row)]
            ious = None
            if row.outline == "edit":
                [heat] = smooth_heat(logits.region[[index]], batch.features.tokens[[index]], smoothing)
                ious = _ious(heat, batch.masks[index])
            is_reference = references < _REFERENCES and row.variant != "paired" and plan.is_used(row)
            references += is_reference
            summary = batch.features.summary[index].clone() if is_reference else None
            predictions.append(FoldPrediction(row, logits.classes[index].tolist(), ious, summary))
        if len(predictions) >= _MOST_ROWS:
            break
    return predictions


def _ious(heat: Tensor, mask: Tensor) -> list[float] | None:
    truth = mask.cpu().numpy() > 0.5
    if not truth.any():
        return None
    predicted = (heat_mask(heat.cpu().numpy(), (MASK_SIDE, MASK_SIDE), level) for level in _MASK_THRESHOLDS)
    return [mask_iou(region, truth) for region in predicted]


def calibrate(model: EvidenceModel, predictions: Sequence[FoldPrediction], plan: FoldPlan, recipe: HeadRecipe) -> None:
    """Set the model's calibration and thresholds. With a `false_alarm_rate`, also those for `uncertain`."""
    config = model.config
    used = [each for each in predictions if plan.is_used(each.row)]
    config.calibration = _fit_calibration(used, config.classes, plan, recipe.edit_prior).tolist()
    if masked := [each for each in used if each.ious]:
        weights = [plan.weight(each.row) for each in masked]
        mean_ious = np.average(np.array([each.ious for each in masked]), axis=0, weights=weights)
        config.mask_threshold = _MASK_THRESHOLDS[mean_ious.argmax()]
    photographs = [each for each in used if each.row.label == REAL]
    forged = _forgery_scores(model, [each for each in photographs if each.row.variant == "plain"])
    levels = np.linspace(0, 1, min(len(forged), _MOST_QUANTILES))
    config.real_quantiles = np.quantile(forged, levels).round(6).tolist()
    if recipe.false_alarm_rate:
        config.sure_threshold = _sure_threshold(model, photographs, recipe.false_alarm_rate)
        _set_references(model, [each for each in used if each.summary is not None], plan)


def _class_index(row: ExampleInfo, classes: Sequence[str]) -> int | None:
    """None for a row that is only known to be fake, where the head tells kinds of forgery apart."""
    label = FAKE if FAKE in classes and row.label != REAL else row.label
    return classes.index(label) if label in classes else None


def _fit_calibration(
    predictions: Sequence[FoldPrediction], classes: Sequence[str], plan: FoldPlan, edit_prior: float
) -> NDArray[Any]:
    """With equal priors, but for `edit_prior`: how common a class was in training says nothing of a user's images."""
    from sklearn.linear_model import LogisticRegression

    predictions = [each for each in predictions if _class_index(each.row, classes) is not None]
    targets = np.array([_class_index(each.row, classes) for each in predictions])
    present = np.unique(targets)
    if len(present) < 2 or classes.index(REAL) not in present:
        raise SofakeError("The head cannot be calibrated without readable real and forged rows. Add some.")
    weights = np.array([plan.weight(each.row) for each in predictions])
    weights *= len(predictions) / len(present) / np.bincount(targets, weights)[targets]
    weights[np.array(classes)[targets] == TAMPERED] *= edit_prior
    fitted = LogisticRegression(max_iter=1000).fit([each.logits for each in predictions], targets, weights)
    matrix = np.zeros((len(classes), len(LABELS) + 1))
    matrix[:, -1] = _UNSEEN_CLASS_LOGIT
    matrix[present] = 0
    # Of two classes, scikit-learn gives only the second's odds against the first.
    matrix[present[-len(fitted.coef_) :]] = np.column_stack([fitted.coef_, fitted.intercept_])
    return matrix


def _probabilities(model: EvidenceModel, predictions: Sequence[FoldPrediction]) -> NDArray[Any]:
    return model.calibrate(torch.tensor([each.logits for each in predictions])).double().numpy()


def _forgery_scores(model: EvidenceModel, predictions: Sequence[FoldPrediction]) -> NDArray[Any]:
    return np.asarray(1 - _probabilities(model, predictions)[:, model.config.classes.index(REAL)])


def _sure_threshold(model: EvidenceModel, photographs: Sequence[FoldPrediction], false_alarm_rate: float) -> float:
    """The score that only `false_alarm_rate` of real photographs exceed, or 0.5 if that is higher.

    It is taken in the hardest held-out collection, since a user's may be as hard.
    """
    forged = _forgery_scores(model, photographs)
    collections = np.array([each.row.collection for each in photographs])
    names, counts = np.unique(collections, return_counts=True)
    samples = [forged, *(forged[collections == name] for name in names[counts >= _FEWEST_PHOTOGRAPHS])]
    thresholds = [np.quantile(sample, 1 - false_alarm_rate, method="higher") for sample in samples]
    return float(max(0.5, *thresholds))


def _set_references(model: EvidenceModel, predictions: Sequence[FoldPrediction], plan: FoldPlan) -> None:
    """Store the references, and the 98th percentile of the distance from one to its nearest in another fold."""
    summaries = torch.stack([each.summary for each in predictions if each.summary is not None])
    folds = torch.tensor([plan.fold(each.row) for each in predictions], device=summaries.device)
    same_fold = folds[:, None] == folds
    if same_fold.all():
        return
    nearest = torch.cdist(summaries, summaries).masked_fill(same_fold, torch.inf).amin(1)
    model.config.familiar_distance = nearest.quantile(_FAMILIAR_QUANTILE).item()
    model.set_references(summaries, folds.new_tensor([each.row.label == REAL for each in predictions]).bool())


def score(model: EvidenceModel, predictions: Sequence[FoldPrediction]) -> HeldOut:
    """Calibrated out-of-fold scores. The overall ones are on the datasets' own rows, without augmented copies."""
    plain = [each for each in predictions if each.row.variant == "plain"]
    propagated = [each for each in predictions if each.row.variant == "propagated"]
    generators, collections = defaultdict(list), defaultdict(list)
    for each in predictions:
        row = each.row
        if row.generator and row.variant in ("plain", "paired"):
            generators[row.generator].append(each)
        if row.variant == "plain" and row.collection in model.config.collection_folds:
            collections[row.collection].append(each)
    return HeldOut(
        **_scores(model, plain).model_dump(),
        propagated=_scores(model, propagated) if propagated else None,
        by_generator={name: _scores(model, generators[name]) for name in sorted(generators)},
        by_collection={name: _scores(model, collections[name]) for name in sorted(collections)} or None,
    )


def _scores(model: EvidenceModel, predictions: Sequence[FoldPrediction]) -> HeldOutScores:
    config = model.config
    labels = np.array([each.row.label for each in predictions])
    predicted = np.array(config.classes)[_probabilities(model, predictions).argmax(1)]
    either_kind = (labels == FAKE) | (predicted == FAKE)
    right = np.where(either_kind, (labels == REAL) == (predicted == REAL), labels == predicted)
    recalls = {f"recall_{label}": float(right[labels == label].mean()) for label in np.unique(labels)}

    level = _MASK_THRESHOLDS.index(config.mask_threshold)
    ious = np.array([each.ious[level] if each.ious else np.nan for each in predictions])
    masked = ~np.isnan(ious)
    forged = _forgery_scores(model, predictions)
    whole_images = np.isin(labels, (REAL, FULL_SYNTHETIC))
    return HeldOutScores(
        rows=len(predictions),
        balanced_accuracy=float(np.mean(list(recalls.values()))),
        iou=float((ious * right)[masked].mean()) if masked.any() else None,
        iou_ungated=float(ious[masked].mean()) if masked.any() else None,
        auroc=_auroc(labels != REAL, forged),
        auroc_synthetic=_auroc(labels[whole_images] != REAL, forged[whole_images]),
        flagged=None if config.sure_threshold is None else float((forged > config.sure_threshold).mean()),
        **recalls,
    )


def _auroc(fake: NDArray[Any], forged: NDArray[Any]) -> float | None:
    return ranking_scores(fake, forged)["auroc"] if 0 < fake.sum() < len(fake) else None
