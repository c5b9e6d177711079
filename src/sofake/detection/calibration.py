"""Fitting a panel's fusion and its threshold to labelled images, and scoring that on groups it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sofake.core.errors import SofakeError
from sofake.detection.panel_file import Calibration
from sofake.metrics.bootstrap import percentiles, replicates
from sofake.metrics.ranking import Array, ranking_scores
from sofake.models.head.thresholds import threshold_for
from sofake.storage.records import Record

_FOLDS = 5


@dataclass(frozen=True)
class LabelledScores:
    """One row for each image. `log_odds` has a column for each of `sources`."""

    sources: Sequence[str]
    log_odds: Array
    forged: Array
    groups: Array

    def rows(self, chosen: Array) -> "LabelledScores":
        return LabelledScores(self.sources, self.log_odds[chosen], self.forged[chosen], self.groups[chosen])

    def only(self, *sources: str) -> "LabelledScores":
        columns = [self.sources.index(source) for source in sources]
        return LabelledScores(sources, self.log_odds[:, columns], self.forged, self.groups)

    def of_usual_voters(self) -> "LabelledScores":
        """Without the sources that abstain on most images, such as a list of known files. Those cannot be weighed."""
        shares = (self.log_odds != 0).mean(axis=0)
        voters = [source for source, share in zip(self.sources, shares, strict=True) if share >= 0.5]
        if not voters:
            raise SofakeError("No source gave a label or a score for most of these images, so there is nothing to fit.")
        return self.only(*voters)


class CrossValidation(Record):
    """`auroc`, `recall`, `false_alarm_rate` and `binary_balanced_accuracy`, with 95% intervals by group."""

    scores: dict[str, float]
    intervals: dict[str, list[float]]


def check_enough(forged: Array, groups: Array, false_alarm_rate: float) -> None:
    """Refuse images that are too few to fit a calibration and to test it."""
    for kind, chosen in (("real", ~forged), ("forged", forged)):
        count = len(np.unique(groups[chosen]))
        if count < _FOLDS:
            raise SofakeError(
                f"Calibration needs {kind} images from at least {_FOLDS} groups, and these come from {count}. Add more."
            )
    threshold_for(np.zeros(np.count_nonzero(~forged)).tolist(), false_alarm_rate)


def fit(images: LabelledScores, false_alarm_rate: float) -> Calibration:
    """The weights, and the threshold that flags at most that share of the real images."""
    weights, bias = _regress(images)
    calibration = Calibration(weights=weights, bias=bias, threshold=0, false_alarm_rate=false_alarm_rate)
    chances = _chances(calibration, images)
    real = np.sort(chances[~images.forged]).tolist()
    lowest = threshold_for(real, max(false_alarm_rate, 1 / (len(real) + 1)))
    # Any threshold up to the next image's chance flags the same images. Half way leaves a margin on both sides.
    highest = chances[chances > lowest].min(initial=1)
    return calibration.model_copy(update={"threshold": float(lowest + highest) / 2})


def score_held_out(images: LabelledScores, false_alarm_rate: float) -> CrossValidation:
    """Score each image with weights and a threshold that were fitted without its group."""
    from sklearn.model_selection import StratifiedGroupKFold

    chances = np.zeros(len(images.forged))
    flagged = np.zeros(len(images.forged), dtype=bool)
    folds = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0)
    for fitted, held in folds.split(images.log_odds, images.forged, images.groups):
        calibration = fit(images.rows(fitted), false_alarm_rate)
        chances[held] = _chances(calibration, images.rows(held))
        flagged[held] = chances[held] > calibration.threshold
    # One source ranks the images without any fitting. Pooling the folds' different fits would only blur that.
    ranking = images.log_odds[:, 0] if len(images.sources) == 1 else chances
    ranks = np.unique(ranking, return_inverse=True)[1] / len(ranking)

    def scores(rows: Array) -> dict[str, float]:
        forged = images.forged[rows]
        if forged.all() or not forged.any():
            return {}
        recall, false_alarms = flagged[rows][forged].mean(), flagged[rows][~forged].mean()
        return {
            "auroc": ranking_scores(forged, ranks[rows])["auroc"],
            "recall": float(recall),
            "false_alarm_rate": float(false_alarms),
            "binary_balanced_accuracy": float(recall + 1 - false_alarms) / 2,
        }

    return CrossValidation(
        scores=scores(np.arange(len(chances))), intervals=percentiles(replicates(scores, images.groups))
    )


def _regress(images: LabelledScores) -> tuple[dict[str, float], float]:
    """No weight is negative: a verdict must never flag an image because a source found nothing in it."""
    from sklearn.linear_model import LogisticRegression

    weights = dict.fromkeys(images.sources, 0.0)
    used = np.arange(len(images.sources))
    while len(used):
        # Equal priors: how common forgeries are in this sample says nothing of what the panel will meet.
        model = LogisticRegression(class_weight="balanced", max_iter=1000).fit(images.log_odds[:, used], images.forged)
        if (model.coef_ >= 0).all():
            fitted = zip(used.tolist(), model.coef_[0].tolist(), strict=True)
            return weights | {images.sources[column]: weight for column, weight in fitted}, float(model.intercept_[0])
        used = used[model.coef_[0] >= 0]
    return weights, 0.0


def _chances(calibration: Calibration, images: LabelledScores) -> Array:
    return np.array([calibration.chance(dict(zip(images.sources, row, strict=True))) for row in images.log_odds])
