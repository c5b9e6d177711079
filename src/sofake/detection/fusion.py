"""The one place where evidence becomes a decision: the label, the region and the doubt."""

import enum
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sofake.detection.panel_file import Calibration
from sofake.imaging.boxes import Box, Size
from sofake.imaging.masks import HeatMap, Mask, mask_box, resize_mask
from sofake.models.head.thresholds import call_label
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, REAL, TAMPERED
from sofake.schema.verdicts import DECLARED, INCONCLUSIVE, LIKELY_FORGED, NO_SIGN, Evidence, Status

SHORTEST_SIDE = 128
"""Of a smaller image the pixels decide nothing, however sure a model is."""
_SUREST = 1e-4  # chances are clipped to this, or one source's certainty would outweigh everything


class Doubt(enum.Enum):
    """Why a decision is inconclusive. Each value ends the verdict's summary."""

    NO_VOTE = "no source was able to judge the pixels"
    TINY = "the image is too small to judge"
    DISAGREEMENT = "the sources disagree"
    UNSURE = "the evidence is too weak to say"
    INCOMPLETE = "one of the sources gave no result"
    MARK = "the file's own marks raise a doubt"


@dataclass(frozen=True)
class Decision:
    label: str | None = None
    scores: dict[str, float] | None = None
    doubt: Doubt | None = None
    declared_by: Evidence | None = None
    calibrated: bool = False

    @property
    def status(self) -> Status:
        if self.declared_by:
            return DECLARED
        if self.doubt:
            return INCONCLUSIVE
        return NO_SIGN if self.label == REAL else LIKELY_FORGED


@dataclass(frozen=True, eq=False)
class EditRegion:
    """In the image's pixels. Where there is a mask, the box is the mask's box."""

    mask: Mask | None = None
    box: Box | None = None
    heat: HeatMap | None = None


@dataclass(frozen=True)
class Fusion:
    """How a panel's evidence is combined.

    Attributes:
        rule: `mean` averages the sources' chances, and is in doubt where they disagree. `any` follows the source
            that is surest of a forgery.
        weights: for `mean`, by source. The default is 1.
        calibration: takes the place of the rule, wherever every source that it weighs has answered. Elsewhere the
            decision is in doubt.
        lead: a source whose label stands over the others', though then in doubt. It is a guided policy.
        ungated: keep a mask whatever the label, as the score `iou_ungated` needs.
    """

    rule: Literal["mean", "any"] = "mean"
    weights: Mapping[str, float] = field(default_factory=dict)
    calibration: Calibration | None = None
    lead: str | None = None
    ungated: bool = False

    def decide(self, evidence: Sequence[Evidence], size: Size) -> Decision:
        """Decide on an image of that size, from all the evidence about it."""
        decision = self.judge_pixels(evidence, size)
        declaration = next((each for each in evidence if each.declared and each.label not in (None, REAL)), None)
        if declaration:
            return replace(decision, label=declaration.label, doubt=None, declared_by=declaration)
        raises_doubt = any(each.uncertain and not is_vote(each) for each in evidence)
        if raises_doubt and decision.status == NO_SIGN:
            return replace(decision, doubt=Doubt.MARK)
        could_have_found_more = not decision.calibrated and any(each.failed for each in evidence)
        if could_have_found_more and decision.status == NO_SIGN:
            return replace(decision, doubt=Doubt.INCOMPLETE)
        return decision

    def judge_pixels(self, evidence: Sequence[Evidence], size: Size) -> Decision:
        """As `decide`, leaving out what the file says of itself."""
        votes = [each for each in evidence if is_vote(each)]
        if not votes:
            return Decision(doubt=Doubt.NO_VOTE)
        answered = {each.source for each in evidence if not each.failed}
        if self.calibration is None:
            decision = self._by_rule(votes)
        elif all(source in answered for source, weight in self.calibration.weights.items() if weight):
            decision = _by_calibration(votes, self.calibration)
        else:  # the sources' own thresholds are the ones that the calibration replaced
            decision = replace(self._by_rule(votes), doubt=Doubt.INCOMPLETE)
        scored = [vote for vote in votes if vote.scores] or votes
        if min(size) < SHORTEST_SIDE:
            return replace(decision, doubt=Doubt.TINY)
        if decision.doubt is None and all(vote.uncertain for vote in scored):
            return replace(decision, doubt=Doubt.UNSURE)
        return decision

    def locate(self, evidence: Sequence[Evidence], label: str | None, size: Size) -> EditRegion:
        """The edited region. It comes whole from one source, so a box and a mask cannot part ways."""
        latest_first = evidence[::-1]  # a later source may have built on an earlier one
        heat = next((each.heat for each in latest_first if each.heat is not None), None)
        # Only under a calibrated threshold can there be an edit that no source found by its own.
        finders = [each for each in latest_first if is_vote(each) and each.label in (TAMPERED, FAKE)] or latest_first
        mask = next((each.mask for each in finders if each.mask is not None), None)
        if label not in (TAMPERED, FAKE):
            return EditRegion(resize_mask(mask, size) if self.ungated and mask is not None else None, heat=heat)
        if mask is None:
            return EditRegion(box=next((each.bbox for each in finders if each.bbox), None), heat=heat)
        mask = resize_mask(mask, size)
        return EditRegion(mask, mask_box(mask), heat)

    def _by_rule(self, votes: Sequence[Evidence]) -> Decision:
        if self.rule == "any":
            surest = max(votes, key=lambda vote: (vote.label != REAL, forgery_chance(vote)))
            return Decision(surest.label, surest.scores, Doubt.UNSURE if surest.uncertain else None)
        decision = self._by_mean(votes)
        lead = next((vote for vote in votes if vote.source == self.lead), None)
        if lead and lead.label != decision.label:
            return replace(decision, label=lead.label, doubt=Doubt.DISAGREEMENT)
        if len({vote.label == REAL for vote in votes}) > 1:
            return replace(decision, doubt=Doubt.DISAGREEMENT)
        return decision

    def _by_mean(self, votes: Sequence[Evidence]) -> Decision:
        scored = [vote for vote in votes if vote.scores]
        if not scored:
            [(commonest, _)] = Counter(vote.label for vote in votes).most_common(1)
            return Decision(commonest)
        if len(scored) == 1:  # it may have a threshold of its own
            return Decision(scored[0].label, scored[0].scores)
        weights = [self.weights.get(vote.source, 1.0) for vote in scored]
        chance = sum(weight * forgery_chance(vote) for weight, vote in zip(weights, scored, strict=True))
        # Each source has its own threshold, so where they all agree, an average must not overrule them.
        threshold = 0.5
        if all(vote.label == REAL for vote in scored):
            threshold = 1
        elif all(vote.label != REAL for vote in scored):
            threshold = 0
        return _by_threshold(chance / sum(weights), threshold, scored)


def is_vote(evidence: Evidence) -> bool:
    """Whether the source gave a judgement of the pixels."""
    return evidence.label is not None and not evidence.declared


def forgery_chance(vote: Evidence) -> float:
    """From its scores; without them, 0 or 1 by its label."""
    if not vote.scores:
        return float(vote.label != REAL)
    return 1 - vote.scores[REAL] if REAL in vote.scores else min(sum(vote.scores.values()), 1)


def log_odds(evidence: Evidence) -> float:
    """What calibration weighs. A label without scores counts as 1 or -1, and an abstention as 0."""
    if not is_vote(evidence):
        return 0.0
    if not evidence.scores:
        return -1.0 if evidence.label == REAL else 1.0
    chance = min(max(forgery_chance(evidence), _SUREST), 1 - _SUREST)
    return math.log(chance / (1 - chance))


def _by_calibration(votes: Sequence[Evidence], calibration: Calibration) -> Decision:
    chance = calibration.chance({vote.source: log_odds(vote) for vote in votes})
    decision = replace(_by_threshold(chance, calibration.threshold, votes), calibrated=True)
    # A source that seldom speaks has no weight, and must not be drowned out when it does.
    unweighed = [vote for vote in votes if vote.source not in calibration.weights]
    if any((vote.label == REAL) != (decision.label == REAL) for vote in unweighed):
        return replace(decision, doubt=Doubt.DISAGREEMENT)
    return decision


def _by_threshold(chance: float, threshold: float, votes: Sequence[Evidence]) -> Decision:
    """Doubt about which kind of forgery it is, is no doubt that it is one."""
    scores = _by_kind(chance, votes)
    is_near = call_label({REAL: 1 - chance, FAKE: chance}, threshold).uncertain
    return Decision(call_label(scores, threshold).label, scores, Doubt.UNSURE if is_near else None)


def _by_kind(chance: float, votes: Sequence[Evidence]) -> dict[str, float]:
    """Scores for a chance of forgery, shared between the two kinds as the sources that know them would share it."""
    shares: dict[str, float] = {}
    for vote in votes:
        for label, score in (vote.scores or {str(vote.label): 1.0}).items():
            if label in (FULL_SYNTHETIC, TAMPERED):
                shares[label] = shares.get(label, 0) + score
    total = sum(shares.values())
    if not total:
        return {REAL: 1 - chance, FAKE: chance}
    return {REAL: 1 - chance} | {label: chance * share / total for label, share in shares.items()}
