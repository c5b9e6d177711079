"""The answer grammar. Training targets, rewards, inference and metrics all go through this file.

<think>reasoning</think><answer>TAMPERED,(x1,y1),(x2,y2).</answer>
"""

import re
from dataclasses import dataclass

from sofake.core.boxes import Box, Size
from sofake.core.labels import LABELS, known_label

_FORM = "<think>why</think><answer>LABEL</answer>"
_TAG = re.compile(r"<(/?)(think|answer)>", re.IGNORECASE)
_BOX_TOKEN = re.compile(r"<\|box_(?:start|end)\|>", re.IGNORECASE)
_LABEL_AND_REST = re.compile(r"([a-z]+(?:[ _-]+[a-z]+)?)(.*)", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_LONGEST_BODY = 200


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
    """Read an answer, in time linear in its length. There is no default class."""
    echoed = _FORM in text
    pieces = _TAG.split(text.replace(_FORM, " "), maxsplit=5)
    tags = [slash + name.lower() for slash, name in zip(pieces[1::3], pieces[2::3], strict=True)]
    between = pieces[0::3]
    reasoning, well_formed = None, False
    if tags == ["think", "/think", "answer", "/answer"]:
        reasoning, body = between[1], between[3]
        well_formed = not echoed and not (between[0] + between[2] + between[4].replace(".", "", 1)).strip()
    elif tags == ["/think", "answer", "/answer"]:  # some chat templates open the tag themselves
        reasoning, body = between[0], between[2]
    elif tags == ["answer", "/answer"]:
        body = between[1]
    elif not tags:
        body = between[0]
    else:
        return Answer()
    label, box, clean = _read_body(body)
    if label is None:
        return Answer()
    return Answer(label, box, (reasoning or "").strip() or None, well_formed and clean)


def _read_body(body: str) -> tuple[str | None, Box | None, bool]:
    """The label, the box, and whether nothing else stands there."""
    body = body.strip()
    if len(body) > _LONGEST_BODY:
        return None, None, False
    match = _LABEL_AND_REST.fullmatch(_BOX_TOKEN.sub(" ", body).strip())
    if match is None or (label := known_label(match[1])) not in LABELS:
        return None, None, False
    if re.search(r"[^\s,.:;()\[\]]", _NUMBER.sub("", match[2])):
        return None, None, False
    numbers = [float(number) for number in _NUMBER.findall(match[2])]
    if len(numbers) == 4:
        return label, (numbers[0], numbers[1], numbers[2], numbers[3]), True
    return label, None, not numbers
