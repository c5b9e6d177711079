"""The answer grammar. Training targets, rewards, inference and metrics all go through this file.

<think>reasoning</think><answer>TAMPERED,(x1,y1),(x2,y2).</answer>
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from sofake.imaging.boxes import Box, Size
from sofake.schema.labels import LABELS, known_label

_FORM = "<think>why</think><answer>LABEL</answer>"
_TAG = re.compile(r"<(/?)(?:final_)?(think|answer)>", re.IGNORECASE)
_BOX_TOKEN = re.compile(r"<\|box_(?:start|end)\|>", re.IGNORECASE)
_LABEL_AND_REST = re.compile(r"([a-z]+(?:[ _-]+[a-z]+)?)(.*)", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_MARKDOWN = re.compile(r"```(?:json)?|[*`]")
_CHANCE = re.compile(r"(?P<share>[01]?\.\d+(?:e-\d+)?)|(?P<per_cent>\d{1,3}(?:\.\d+)?) ?%")
_JSON_LABELS = ("label", "answer", "class", "prediction")
_JSON_BOXES = ("bbox_2d", "bbox", "box")
_JSON_REASONS = ("explanation", "reasoning", "reason")
_LONGEST_BODY = 200
_LONGEST_JSON = 20_000


@dataclass(frozen=True)
class Answer:
    """What a model said. `label` is None when that cannot be told; `box` is as written, in the model's frame."""

    label: str | None = None
    box: Box | None = None
    reasoning: str | None = None
    well_formed: bool = False


def question(frame: Size) -> str:
    """The prompt that asks for this grammar."""
    return (
        f"Is this image REAL, FULL_SYNTHETIC or TAMPERED? Reply as {_FORM}. "
        f"After TAMPERED add the edited region as (x1,y1),(x2,y2) in a {frame[0]}x{frame[1]} frame."
    )


def write_corners(box: Box) -> str:
    return "({:.0f},{:.0f}),({:.0f},{:.0f})".format(*box)


def write_answer(label: str, reasoning: str, box: Box | None = None) -> str:
    body = label.upper() + (f",{write_corners(box)}" if box else "")
    return f"<think>{_TAG.sub(' ', reasoning).strip()}</think><answer>{body}.</answer>"


def parse_answer(text: str) -> Answer:
    """Read an answer, in time linear in its length. There is no default class.

    Other forms that models often use are read too, but are not `well_formed`: JSON, a label in bold, a box after the
    closing tag, and `<final_answer>`.
    """
    pieces = _TAG.split(text.replace(_FORM, " "), maxsplit=5)
    tags = [slash + name.lower() for slash, name in zip(pieces[1::3], pieces[2::3], strict=True)]
    between = pieces[0::3]
    if tags == ["think", "/think", "answer", "/answer"]:
        reasoning, body = between[1], between[3]
    elif tags == ["/think", "answer", "/answer"]:  # some chat templates open the tag themselves
        reasoning, body = between[0], between[2]
    elif tags == ["answer", "/answer"]:
        reasoning, body = "", between[1]
    elif tags == ["think", "/think"]:
        reasoning, body = between[1], between[2]
    elif not tags:
        reasoning, body = "", between[0]
    else:
        return Answer()
    plain_body = _MARKDOWN.sub(" ", body).strip()
    answer = _read_json(plain_body) if plain_body.startswith(("{", "[")) else _read_words(plain_body)
    if answer.label is None:
        return Answer()
    after = between[-1] if "/answer" in tags else ""
    nothing_outside = len(tags) == 4 and not (between[0] + between[2] + after.replace(".", "", 1)).strip()
    as_asked = _FORM not in text and "final_answer>" not in text.lower() and plain_body == body.strip()
    box = answer.box or _read_corners(after)
    return Answer(
        answer.label, box, reasoning.strip() or answer.reasoning, answer.well_formed and nothing_outside and as_asked
    )


def parse_chance(text: str) -> float | None:
    """The probability in a reply that is nothing else, such as `0.83` or `83%`."""
    body = text.rpartition("</think>")[2].strip().removeprefix("<answer>").removesuffix("</answer>")
    match = _CHANCE.fullmatch(body.strip()[:_LONGEST_BODY])
    if match is None:
        return None
    chance = float(match["share"]) if match["share"] else float(match["per_cent"]) / 100
    return chance if chance <= 1 else None


def _read_words(body: str) -> Answer:
    """A label, and perhaps a box. It is well formed if nothing else stands there."""
    if len(body) > _LONGEST_BODY:
        return Answer()
    match = _LABEL_AND_REST.fullmatch(_BOX_TOKEN.sub(" ", body).strip())
    label = match and known_label(match[1])
    if match is None or label not in LABELS or not _holds_only_numbers(match[2]):
        return Answer()
    box = _read_corners(match[2])
    return Answer(label, box, well_formed=box is not None or not _NUMBER.search(match[2]))


def _read_corners(text: str) -> Box | None:
    text = _MARKDOWN.sub(" ", _BOX_TOKEN.sub(" ", text.strip()[: _LONGEST_BODY + 1]))
    numbers = [float(number) for number in _NUMBER.findall(text)]
    if len(numbers) != 4 or not _holds_only_numbers(text):
        return None
    return numbers[0], numbers[1], numbers[2], numbers[3]


def _holds_only_numbers(text: str) -> bool:
    return not re.search(r"[^\s,.:;()\[\]]", _NUMBER.sub("", text))


def _read_json(body: str) -> Answer:
    """One object, or a list of regions that all have the same label. Their boxes are joined into one."""
    try:
        document = json.loads(body) if len(body) <= _LONGEST_JSON else None
    except (ValueError, RecursionError):
        return Answer()
    regions: list[Any] = document if isinstance(document, list) else [document]
    if not all(isinstance(region, dict) for region in regions):
        return Answer()
    labels = {known_label(region[key]) for region in regions for key in _JSON_LABELS if key in region}
    if len(labels) != 1 or not labels <= set(LABELS):
        return Answer()
    written = (region[key] for region in regions for key in _JSON_BOXES if key in region)
    boxes = [box for box in map(_read_corners, map(str, written)) if box]
    reasons = (region[key] for region in regions for key in _JSON_REASONS if isinstance(region.get(key), str))
    return Answer(labels.pop(), _around(boxes), next(reasons, None))


def _around(boxes: list[Box]) -> Box | None:
    if len(boxes) < 2:
        return next(iter(boxes), None)
    across = [x for box in boxes for x in box[0::2]]
    down = [y for box in boxes for y in box[1::2]]
    return min(across), min(down), max(across), max(down)
