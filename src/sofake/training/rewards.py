"""Rewards for GRPO, named in a recipe by dotted path. Each is from 0 to 1, or None where it does not apply.

They read the training view's columns: `label`, `box` (in the policy's frame, or None), `frame`, `facts` (the row's
`ImageFacts` as JSON) and `claims` (how many checkable claims its SFT target makes).
"""

import functools
import inspect
import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from sofake.imaging.boxes import Box, Size, box_in_image, box_iou, convert_box, read_box, tidy_box
from sofake.metrics.explanation.faithfulness import check_claims, overclaims
from sofake.schema.answers import Answer, parse_answer
from sofake.schema.claims import contradicts
from sofake.schema.facts import UNIT, ImageFacts
from sofake.schema.labels import LABELS, TAMPERED, schema_label

_WORDS = (4, 200)
_L1_WORTHLESS = 0.25
_L1_CLOSE = 0.05


def _reward(judge: Callable[..., float | None], *, logs_classes: bool = False) -> Callable[..., list[float | None]]:
    """From a judge of one answer to a function that TRL can call. Its other parameters name the columns it reads."""
    _, *names = inspect.signature(judge).parameters

    def reward(
        completions: Sequence[Any], label: Sequence[Any], box: Sequence[Any], frame: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        answers = [parse_answer(_text(completion)) for completion in completions]
        if logs_classes and (log := columns.get("log_metric")):
            for name in (*LABELS, None):
                log(f"predicted/{name or 'unparsed'}", sum(answer.label == name for answer in answers) / len(answers))
        columns |= {"label": map(schema_label, label), "box": map(read_box, box), "frame": map(tuple, frame)}
        rows = zip(answers, *(columns[name] for name in names), strict=True)
        return [judge(*row) for row in rows]

    return functools.update_wrapper(reward, judge, assigned=("__name__", "__qualname__", "__doc__"))


def _text(completion: Any) -> str:
    """TRL gives plain text, or a conversation whose turns hold text or a list of parts."""
    content = completion if isinstance(completion, str) else completion[-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


@_reward
def format_reward(answer: Answer) -> float:
    """The grammar exactly, with reasoning that is neither empty nor padded."""
    return float(answer.well_formed and has_substance(answer.reasoning or ""))


@functools.partial(_reward, logs_classes=True)
def class_reward(answer: Answer, label: str) -> float:
    """The right class. It also logs the share of each predicted class."""
    return float(answer.label == label)


@_reward
def box_format_reward(answer: Answer, label: str, frame: Size) -> float:
    """On a tampered image, one ordered box inside the frame. On any other, no box."""
    if label != TAMPERED:
        return float(answer.label is not None and answer.box is None)
    return float(answer.label == TAMPERED and answer.box is not None and tidy_box(answer.box, frame) == answer.box)


@_reward
def box_iou_reward(answer: Answer, box: Box | None, frame: Size) -> float | None:
    return _compare_boxes(answer, box, frame, box_iou)


@_reward
def box_iou_threshold_reward(answer: Answer, box: Box | None, frame: Size) -> float | None:
    """All or nothing, at an IoU of 0.5."""
    return _compare_boxes(answer, box, frame, lambda predicted, true: float(box_iou(predicted, true) > 0.5))


@_reward
def box_l1_reward(answer: Answer, box: Box | None, frame: Size) -> float | None:
    """Falls to 0 as the corners' mean error grows to a quarter of the frame."""
    return _compare_boxes(answer, box, frame, lambda predicted, true: max(1 - _l1(predicted, true) / _L1_WORTHLESS, 0))


@_reward
def box_l1_threshold_reward(answer: Answer, box: Box | None, frame: Size) -> float | None:
    """All or nothing, at a mean error of a twentieth of the frame."""
    return _compare_boxes(answer, box, frame, lambda predicted, true: float(_l1(predicted, true) < _L1_CLOSE))


@_reward
def agreement_reward(answer: Answer, frame: Size) -> float:
    """The reasoning argues for the answer's own class, and does not point away from its own box."""
    if answer.label is None or not answer.reasoning:
        return 0.0
    return float(not contradicts(answer.reasoning, answer.label, answer.box, frame))


@_reward
def faithfulness_reward(answer: Answer, facts: str, claims: int) -> float:
    """The share of the reasoning's claims that are true.

    Each claim short of the SFT target's number counts as a false one, so saying less gains nothing. So does calling
    the image genuine, or naming a method or a tool.
    """
    text = answer.reasoning or ""
    made = check_claims(text, ImageFacts.from_dict(json.loads(facts)))
    counted = max(len(made), claims, 1) + len(overclaims(text))
    return sum(bool(claim.true) for claim in made) / counted


def has_substance(reasoning: str) -> bool:
    """Whether the reasoning is neither too short, too long nor padded."""
    words = re.findall(r"[^\W\d_]{1,30}", reasoning.lower())
    if not _WORDS[0] <= len(words) <= _WORDS[1]:
        return False
    pairs = set(itertools.pairwise(words))
    return len(pairs) >= 0.7 * (len(words) - 1) and sum(map(len, words)) >= 0.6 * len(reasoning)


def _compare_boxes(answer: Answer, box: Box | None, frame: Size, measure: Callable[[Box, Box], float]) -> float | None:
    """`measure` is given the predicted box and the true one, in fractions of the frame."""
    if box is None:
        return None
    predicted = box_in_image(answer.box, frame, UNIT) if answer.label == TAMPERED else None
    return measure(predicted, convert_box(box, frame, UNIT)) if predicted else 0.0


def _l1(predicted: Box, true: Box) -> float:
    return sum(abs(a - b) for a, b in zip(predicted, true, strict=True)) / 4
