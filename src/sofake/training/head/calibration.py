"""Calibrating the head, setting its thresholds and scoring it, all on rows that the ensemble never saw.

Every row has been seen by some member of the shipped ensemble, and one member alone is not an ensemble: its scores
spread more widely. So each fold is judged by a rehearsal, an ensemble that was trained in the same way without it.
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
from sofake.models.head.members import average
from sofake.models.head.modeling import EvidenceModel
from sofake.models.head.predictor import heat_mask
from sofake.models.head.smoothing import smooth_heat
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, LABELS, REAL, TAMPERED
from sofake.storage.head import HeldOut, HeldOutScores
from sofake.training.head.examples import ExampleInfo
from sofake.training.head.features import MASK_SIDE, FeatureBatch
from sofake.training.head.folds import FoldPlan, LeftOut
from sofake.training.head.recipe import HeadRecipe

_MOST_ROWS = 50_000
_MOST_QUANTILES = 2000
_MASK_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_NEVER = -100.0
_FEWEST_PHOTOGRAPHS = 20
_REFERENCES = 768
_UNFAMILIAR_SHARE = 0.02


@dataclass
class Trial:
    """What the rehearsal made of one row."""

    row: ExampleInfo
    logits: list[float]
    ious: list[float] | None
    """At each mask threshold, if the row has the mask of an edit."""
    summary: Tensor | None
    """Kept for the rows that become references."""


@torch.no_grad()
def out_of_fold_predict(
    members: Mapping[LeftOut, nn.Module], plan: FoldPlan, batches: Iterable[FeatureBatch], smoothing: float
) -> list[Trial]:
    """Judge each row by those of the members that never saw its fold."""
    trials: list[Trial] = []
    references = 0
    for batch in batches:
        outputs = {left_out: member(batch.features) for left_out, member in members.items()}
        by_fold = {
            fold: average([logits for left_out, logits in outputs.items() if fold in left_out])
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
            trials.append(Trial(row, logits.classes[index].tolist(), ious, summary))
        if len(trials) >= _MOST_ROWS:
            break
    return trials


def _ious(heat: Tensor, mask: Tensor) -> list[float] | None:
    truth = mask.cpu().numpy() > 0.5
    if not truth.any():
        return None
    guesses = (heat_mask(heat.cpu().numpy(), (MASK_SIDE, MASK_SIDE), level) for level in _MASK_THRESHOLDS)
    return [mask_iou(guess, truth) for guess in guesses]


def calibrate(model: EvidenceModel, trials: Sequence[Trial], plan: FoldPlan, recipe: HeadRecipe) -> None:
    """Set the model's calibration and thresholds. With a `false_alarm_rate`, also when it is to be in doubt."""
    config = model.config
    used = [trial for trial in trials if plan.is_used(trial.row)]
    config.calibration = _fit_calibration(used, config.classes, plan, recipe.edit_prior).tolist()
    if masked := [trial for trial in used if trial.ious]:
        weights = [plan.weight(trial.row) for trial in masked]
        mean_ious = np.average(np.array([trial.ious for trial in masked]), axis=0, weights=weights)
        config.mask_threshold = _MASK_THRESHOLDS[mean_ious.argmax()]
    photographs = [trial for trial in used if trial.row.label == REAL]
    forged = _forged(model, [trial for trial in photographs if trial.row.variant == "plain"])
    levels = np.linspace(0, 1, min(len(forged), _MOST_QUANTILES))
    config.real_quantiles = np.quantile(forged, levels).round(6).tolist()
    if recipe.false_alarm_rate:
        config.sure_threshold = _sure_threshold(model, photographs, recipe.false_alarm_rate)
        _set_references(model, [trial for trial in used if trial.summary is not None], plan)


def _class_of(row: ExampleInfo, classes: Sequence[str]) -> int | None:
    """None for a row that is only known to be fake, where the head tells kinds of forgery apart."""
    label = FAKE if FAKE in classes and row.label != REAL else row.label
    return classes.index(label) if label in classes else None


def _fit_calibration(
    trials: Sequence[Trial], classes: Sequence[str], plan: FoldPlan, edit_prior: float
) -> NDArray[Any]:
    """With equal priors, but for `edit_prior`: how common a class was in training says nothing of a user's images."""
    from sklearn.linear_model import LogisticRegression

    trials = [trial for trial in trials if _class_of(trial.row, classes) is not None]
    targets = np.array([_class_of(trial.row, classes) for trial in trials])
    present = np.unique(targets)
    if len(present) < 2 or classes.index(REAL) not in present:
        raise SofakeError("The head cannot be calibrated without readable real and forged rows. Add some.")
    weights = np.array([plan.weight(trial.row) for trial in trials])
    weights *= len(trials) / len(present) / np.bincount(targets, weights)[targets]
    weights[np.array(classes)[targets] == TAMPERED] *= edit_prior
    fitted = LogisticRegression(max_iter=1000).fit([trial.logits for trial in trials], targets, weights)
    matrix = np.zeros((len(classes), len(LABELS) + 1))
    matrix[:, -1] = _NEVER
    matrix[present] = 0
    # Of two classes, scikit-learn gives only the second's odds against the first.
    matrix[present[-len(fitted.coef_) :]] = np.column_stack([fitted.coef_, fitted.intercept_])
    return matrix


def _probabilities(model: EvidenceModel, trials: Sequence[Trial]) -> NDArray[Any]:
    return model.calibrate(torch.tensor([trial.logits for trial in trials])).double().numpy()


def _forged(model: EvidenceModel, trials: Sequence[Trial]) -> NDArray[Any]:
    return np.asarray(1 - _probabilities(model, trials)[:, model.config.classes.index(REAL)])


def _sure_threshold(model: EvidenceModel, photographs: Sequence[Trial], false_alarm_rate: float) -> float:
    """The threshold that holds on the hardest collection, since a user's may be as hard; at least even odds."""
    collections = defaultdict(list)
    for trial in photographs:
        collections[trial.row.collection].append(trial)
    samples = [photographs, *(trials for trials in collections.values() if len(trials) >= _FEWEST_PHOTOGRAPHS)]
    thresholds = [np.quantile(_forged(model, trials), 1 - false_alarm_rate, method="higher") for trials in samples]
    return float(max(0.5, *thresholds))


def _set_references(model: EvidenceModel, trials: Sequence[Trial], plan: FoldPlan) -> None:
    """An image is unfamiliar when it is further from the references than nearly all rows are from other folds'."""
    summaries = torch.stack([trial.summary for trial in trials if trial.summary is not None])
    folds = torch.tensor([plan.fold(trial.row) for trial in trials], device=summaries.device)
    same_fold = folds[:, None] == folds
    if same_fold.all():
        return
    nearest = torch.cdist(summaries, summaries).masked_fill(same_fold, torch.inf).amin(1)
    model.config.familiar_distance = nearest.quantile(1 - _UNFAMILIAR_SHARE).item()
    model.set_references(summaries, folds.new_tensor([trial.row.label == REAL for trial in trials]).bool())


def score(model: EvidenceModel, trials: Sequence[Trial]) -> HeldOut:
    """The calibrated rehearsal's scores. The overall ones are on the datasets' own rows."""
    plain = [trial for trial in trials if trial.row.variant == "plain"]
    propagated = [trial for trial in trials if trial.row.variant == "propagated"]
    generators, collections = defaultdict(list), defaultdict(list)
    for trial in trials:
        row = trial.row
        if row.generator and row.variant in ("plain", "paired"):
            generators[row.generator].append(trial)
        if row.variant == "plain" and row.collection in model.config.collection_folds:
            collections[row.collection].append(trial)
    return HeldOut(
        **_scores(model, plain).model_dump(),
        propagated=_scores(model, propagated) if propagated else None,
        by_generator={name: _scores(model, generators[name]) for name in sorted(generators)},
        by_collection={name: _scores(model, collections[name]) for name in sorted(collections)} or None,
    )


def _scores(model: EvidenceModel, trials: Sequence[Trial]) -> HeldOutScores:
    config = model.config
    labels = np.array([trial.row.label for trial in trials])
    guesses = np.array(config.classes)[_probabilities(model, trials).argmax(1)]
    either_kind = (labels == FAKE) | (guesses == FAKE)
    right = np.where(either_kind, (labels == REAL) == (guesses == REAL), labels == guesses)
    recalls = {f"recall_{label}": float(right[labels == label].mean()) for label in np.unique(labels)}

    level = _MASK_THRESHOLDS.index(config.mask_threshold)
    ious = np.array([trial.ious[level] if trial.ious else np.nan for trial in trials])
    masked = ~np.isnan(ious)
    forged = _forged(model, trials)
    whole_images = np.isin(labels, (REAL, FULL_SYNTHETIC))
    return HeldOutScores(
        rows=len(trials),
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
