"""Whether the column `label` in a file of predictions is the detector's. Many tools keep the true label there."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from sofake.schema.labels import FAKE, FULL_SYNTHETIC, REAL, TAMPERED, known_label

_CLASS_SCORE = re.compile(r"(?:score|prob|probability|p|logit)_(.+)|(.+)_(?:score|prob|probability|logit)")
# Rounding leaves a few rows level with rows of another label. Scores that say nothing leave most of them so.
_MOST_TIED_SHARE = 0.2


class LabelAndScore(NamedTuple):
    label: str
    score: float


class LabelAndScores(NamedTuple):
    label: str
    scores: Mapping[str, float]


class ScoreMeaning(Enum):
    """What a column such as `score` is, to judge by the labels beside it."""

    FORGERY = auto()
    """It is higher for every fake than for any real image."""
    AUTHENTICITY = auto()
    """It is lower."""
    CONFIDENCE = auto()
    """It is the probability of whichever label the row has."""


def scored_class(column: str) -> str | None:
    """The class of a column such as `score_real`, `prob_fake` or `tampered_logit`."""
    match = _CLASS_SCORE.fullmatch(column)
    return known_label(match[1] or match[2]) if match else None


def score_meaning(rows: Sequence[LabelAndScore]) -> ScoreMeaning | None:
    """None if the labels do not follow from the scores in any way."""
    could_be_confidence = _could_be_confidence(rows)
    if could_be_confidence and any(row.label == REAL for row in rows):
        return ScoreMeaning.CONFIDENCE
    if _follow_by_threshold(rows):
        return ScoreMeaning.FORGERY
    if could_be_confidence:
        return ScoreMeaning.CONFIDENCE
    return ScoreMeaning.AUTHENTICITY if separate_the_classes(rows) else None


def separate_the_classes(rows: Sequence[LabelAndScore]) -> bool:
    """Whether one threshold tells the real from the fake, with the higher scores on either side."""
    if len({row.label == REAL for row in rows}) < 2:
        return False
    return _follow_by_threshold(rows) or _follow_by_threshold([LabelAndScore(row.label, -row.score) for row in rows])


def follow_from_class_scores(rows: Sequence[LabelAndScores]) -> bool:
    """Whether each label is its row's likeliest class, or else one threshold tells the real from the fake."""
    leads = [_lead(row) for row in rows]
    if min(leads) >= 0 and _are_few(leads.count(0), len(rows)) and max(leads) > 0:
        return True
    by_forgery = [LabelAndScore(row.label, _score_of(FAKE, row.scores)) for row in rows]
    return _follow_by_threshold(by_forgery) and all(map(_has_likelier_kind, rows))


def are_independent(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether neither of two columns is the other one respelt or made coarser."""
    distinct = set(pairs)
    firsts, seconds = {first for first, _ in distinct}, {second for _, second in distinct}
    return len(distinct) > max(len(firsts), len(seconds))


def _follow_by_threshold(rows: Sequence[LabelAndScore]) -> bool:
    real = [row.score for row in rows if row.label == REAL]
    fake = [row.score for row in rows if row.label != REAL]
    if not (real and fake):  # some threshold fits any scores of one class, so only the usual one counts
        return max(real, default=0.5) <= 0.5 <= min(fake, default=0.5)
    if max(real) != min(fake):
        return max(real) < min(fake)
    threshold = max(real)
    tied = real.count(threshold) + fake.count(threshold)
    return min(real) < threshold < max(fake) and _are_few(tied, len(rows))


def _could_be_confidence(rows: Sequence[LabelAndScore]) -> bool:
    """The likeliest of two classes has at least a half. That of three has at least a third, and mostly over a half."""
    highest = max(row.score for row in rows)
    if highest > 100:
        return False
    whole = 100 if highest > 1 else 1
    least = 0.5 if any(row.label == FAKE for row in rows) else 0.33
    shares = [row.score / whole for row in rows]
    return min(shares) >= least and sum(share > 0.5 for share in shares) >= 0.75 * len(rows)


def _are_few(tied: int, rows: int) -> bool:
    return tied <= max(2, _MOST_TIED_SHARE * rows)


def _lead(row: LabelAndScores) -> float:
    """How far the label's score is above that of every other class."""
    has_kinds = row.label != FAKE and row.scores.keys() >= {FULL_SYNTHETIC, TAMPERED}
    if has_kinds:
        others = {REAL, FULL_SYNTHETIC, TAMPERED} - {row.label}
        return _score_of(row.label, row.scores) - max(_score_of(other, row.scores) for other in others)
    lead_of_real = _score_of(REAL, row.scores) - _score_of(FAKE, row.scores)
    return lead_of_real if row.label == REAL else -lead_of_real


def _score_of(label: str, scores: Mapping[str, float]) -> float:
    """As given, or as the other classes imply it."""
    if label in scores:
        return scores[label]
    if label == REAL:
        return 1 - _score_of(FAKE, scores)
    kinds = [scores[kind] for kind in (FULL_SYNTHETIC, TAMPERED) if kind in scores]
    return 1 - scores[REAL] if REAL in scores and len(kinds) < 2 else sum(kinds)


def _has_likelier_kind(row: LabelAndScores) -> bool:
    if row.label in (REAL, FAKE) or not row.scores.keys() >= {FULL_SYNTHETIC, TAMPERED}:
        return True
    return row.scores[row.label] == max(row.scores[FULL_SYNTHETIC], row.scores[TAMPERED])
