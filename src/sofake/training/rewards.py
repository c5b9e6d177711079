"""Rewards for GRPO, named in a recipe by dotted path. Each is from 0 to 1, or None where it does not apply.

They read the training view's columns: `label`, `box` (in the policy's frame, or None), `frame` and `facts`.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sofake.imaging.boxes import Box, Size, box_iou, convert_box, read_box, tidy_box
from sofake.metrics.explanation.faithfulness import check_claims, overclaims
from sofake.schema.answers import Answer, parse_answer
from sofake.schema.claims import contradicts
from sofake.schema.facts import UNIT, ImageFacts
from sofake.schema.labels import LABELS, TAMPERED, schema_label

__all__ = [
    "agreement_reward",
    "box_format_reward",
    "box_iou_reward",
    "box_iou_threshold_reward",
    "box_l1_reward",
    "box_l1_threshold_reward",
    "class_reward",
    "faithfulness_reward",
    "format_reward",
]

_WORDS = (4, 200)
_L1_WORTHLESS = 0.25
_L1_CLOSE = 0.05
_FEWEST_CLAIMS = 1


@dataclass(frozen=True)
class _Truth:
    label: str
    box: Box | None
    frame: Size
    facts: str | None
    """A `ImageFacts` as JSON. A view from the first release has none."""
    claims: int | None
    """How many checkable claims the row's SFT target makes."""


def _reward(
    judge: Callable[[Answer, _Truth], float | None], *, logs_classes: bool = False
) -> Callable[..., list[float | None]]:
    """From a judge of one answer to a function that TRL can call."""

    def reward(
        completions: Sequence[Any], label: Sequence[Any], box: Sequence[Any], frame: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        answers = [
            parse_answer(entry if isinstance(entry, str) else _text(entry[-1]["content"])) for entry in completions
        ]
        if logs_classes and (log := columns.get("log_metric")):
            for name in (*LABELS, None):
                log(f"predicted/{name or 'unparsed'}", sum(answer.label == name for answer in answers) / len(answers))
        absent = [None] * len(answers)
        rows = zip(label, box, frame, columns.get("facts", absent), columns.get("claims", absent), strict=True)
        truths = (
            _Truth(schema_label(name), read_box(corners), (width, height), facts, claims)
            for name, corners, (width, height), facts, claims in rows
        )
        return [judge(answer, truth) for answer, truth in zip(answers, truths, strict=True)]

    return functools.update_wrapper(reward, judge, assigned=("__name__", "__qualname__", "__doc__"))


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


@_reward
def format_reward(answer: Answer, truth: _Truth) -> float:
    """The grammar exactly, with reasoning that is neither empty nor padded."""
    return float(answer.well_formed and has_substance(answer.reasoning or ""))


@functools.partial(_reward, logs_classes=True)
def class_reward(answer: Answer, truth: _Truth) -> float:
    """The right class. It also logs the share of each predicted class."""
    return float(answer.label == truth.label)


@_reward
def box_format_reward(answer: Answer, truth: _Truth) -> float:
    """On a tampered image, one ordered box inside the frame. On any other, no box."""
    if truth.label != TAMPERED:
        return float(answer.label is not None and answer.box is None)
    return float(
        answer.label == TAMPERED and answer.box is not None and tidy_box(answer.box, truth.frame) == answer.box
    )


@_reward
def box_iou_reward(answer: Answer, truth: _Truth) -> float | None:
    return _on_boxes(answer, truth, box_iou)


@_reward
def box_iou_threshold_reward(answer: Answer, truth: _Truth) -> float | None:
    """All or nothing, at an IoU of 0.5."""
    return _on_boxes(answer, truth, lambda ours, theirs: float(box_iou(ours, theirs) > 0.5))


@_reward
def box_l1_reward(answer: Answer, truth: _Truth) -> float | None:
    """Falls to 0 as the corners' mean error grows to a quarter of the frame."""
    return _on_boxes(answer, truth, lambda ours, theirs: max(1 - _l1(ours, theirs) / _L1_WORTHLESS, 0))


@_reward
def box_l1_threshold_reward(answer: Answer, truth: _Truth) -> float | None:
    """All or nothing, at a mean error of a twentieth of the frame."""
    return _on_boxes(answer, truth, lambda ours, theirs: float(_l1(ours, theirs) < _L1_CLOSE))


@_reward
def agreement_reward(answer: Answer, truth: _Truth) -> float:
    """The reasoning argues for the answer's own class, and does not point away from its own box."""
    if answer.label is None or not answer.reasoning:
        return 0.0
    return float(not contradicts(answer.reasoning, answer.label, answer.box, truth.frame))


@_reward
def faithfulness_reward(answer: Answer, truth: _Truth) -> float:
    """The share of the reasoning's claims that are true.

    Each claim short of the SFT target's number counts as a false one, so saying less gains nothing. So does calling
    the image genuine, or naming a method or a tool.
    """
    if truth.facts:
        facts = ImageFacts.from_dict(json.loads(truth.facts))
    else:
        facts = ImageFacts(truth.label, truth.box and convert_box(truth.box, truth.frame, UNIT))
    text = answer.reasoning or ""
    claims = check_claims(text, facts)
    owed = max(len(claims), truth.claims or _FEWEST_CLAIMS) + len(overclaims(text))
    return sum(bool(claim.true) for claim in claims) / owed


def has_substance(reasoning: str) -> bool:
    """Whether the reasoning is neither too short, too long nor padded."""
    words = re.findall(r"[^\W\d_]{1,30}", reasoning.lower())
    if not _WORDS[0] <= len(words) <= _WORDS[1]:
        return False
    pairs = set(itertools.pairwise(words))
    return len(pairs) >= 0.7 * (len(words) - 1) and sum(map(len, words)) >= 0.6 * len(reasoning)


def _on_boxes(answer: Answer, truth: _Truth, measure: Callable[[Box, Box], float]) -> float | None:
    """`measure` is given both boxes in fractions of the frame."""
    if truth.box is None:
        return None
    box = tidy_box(answer.box, truth.frame) if answer.box and answer.label == TAMPERED else None
    return measure(*(convert_box(each, truth.frame, (1, 1)) for each in (box, truth.box))) if box else 0.0


def _l1(ours: Box, theirs: Box) -> float:
    return sum(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / 4
