"""What an English explanation claims: which class, and which part of the image. Both are read by keyword."""

import re

from sofake.core.boxes import Box, Size, convert_box
from sofake.core.labels import FAKE, FULL_SYNTHETIC, REAL, TAMPERED

_LONGEST_TEXT = 20_000
_CUES = {
    REAL: r"real|authentic|genuine|unedited|unaltered|untouched|unmodified",
    FULL_SYNTHETIC: r"(?:full_)?synthetic|synthesi[sz]ed|generated|rendered|reconstructed",
    TAMPERED: r"tamper\w*|edited|altered|manipulat\w+|spliced|pasted|inserted|cloned|copied|removed|erased|replaced"
    r"|redrawn|inpainted|filled",
}
_CUE = re.compile("|".join(rf"\b(?P<{label}>{cues})\b" for label, cues in _CUES.items()))
_CLAUSE_END = re.compile(r"[.,;:!?\n]|\b(?:but|so|because|although|while)\b")
_NEGATION = re.compile(r"\b(?:no|not|nothing|never|neither|nor|none|without|than|unlike)\b|n't\b")
_PLACE = re.compile(
    r"\b(?:(?P<row>top|upper|bottom|lower)(?:[ -](?P<beside>left|right|cent(?:re|er)|middle))?"
    r"|(?:(?P<middle>cent(?:re|er)|middle)[ -])?(?P<column>left|right)|cent(?:re|er)|middle)\b"
)
_THIRD = {"top": 0, "upper": 0, "left": 0, "bottom": 2, "lower": 2, "right": 2}
_NAMES = (
    ("upper left", "top centre", "upper right"),
    ("middle left", "centre", "middle right"),
    ("lower left", "bottom centre", "lower right"),
)
_BORDER = 1 / 24  # a region this near a line of the grid may be called by either name


def claimed_label(text: str) -> str | None:
    """The class that the text argues for; None when it names none, or calls the image both real and forged."""
    claimed, denied = set[str | None](), set[str | None]()
    for clause in _CLAUSE_END.split(text[:_LONGEST_TEXT].lower()):
        negation = _NEGATION.search(clause)
        for cue in _CUE.finditer(clause):
            (denied if negation and negation.start() < cue.start() else claimed).add(cue.lastgroup)
    if TAMPERED in claimed:  # an edited photograph may well have a real background and a generated object
        return TAMPERED
    if len(claimed) == 1:
        return claimed.pop()
    return REAL if not claimed and TAMPERED in denied and REAL not in denied else None


def agrees(text: str, label: str | None) -> bool:
    claim = claimed_label(text)
    return claim is not None and (claim == label or (label == FAKE and claim != REAL))


def contradicts(text: str, label: str, box: Box | None, size: Size) -> bool:
    """Whether the text fails to argue for the label, or names only places where the box is not."""
    return not agrees(text, label) or (box is not None and points_at(text, box, size) == 0)


def place_name(box: Box, size: Size) -> str:
    """The cell of a three by three grid that holds the box's centre."""
    x, y = _centre(box, size)
    return _NAMES[min(int(y * 3), 2)][min(int(x * 3), 2)]


def points_at(text: str, box: Box, size: Size) -> float | None:
    """How well the places that the text names fit the box, from 0 to 1; None when it names none.

    The mean over the places named, so that naming every place gains nothing.
    """
    x, y = _centre(box, size)
    marks = []
    for place in _PLACE.finditer(text[:_LONGEST_TEXT].lower()):
        row = _THIRD[place["row"]] if place["row"] else None if place["column"] and not place["middle"] else 1
        side = place["beside"] or place["column"]
        column = _THIRD.get(side, 1) if side else None if place["row"] else 1
        marks.append(_fit(column, x) * _fit(row, y))
    return sum(marks) / len(marks) if marks else None


def _fit(third: int | None, position: float) -> float:
    if third is None:  # "on the left" is exact for the middle row, and half an answer for a corner
        return max(_fit(1, position), 0.5)
    return float(third / 3 - _BORDER <= position <= (third + 1) / 3 + _BORDER)


def _centre(box: Box, size: Size) -> tuple[float, float]:
    x1, y1, x2, y2 = convert_box(box, size, (1, 1))
    return (x1 + x2) / 2, (y1 + y2) / 2
