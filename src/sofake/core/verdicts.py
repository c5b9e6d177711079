"""What a detector says about one image."""

from dataclasses import dataclass, field
from typing import Any

from sofake.core.answers import parse_answer
from sofake.core.boxes import Box, Size, box_in_image
from sofake.core.labels import TAMPERED
from sofake.core.masks import Mask

UNREADABLE = "the model's answer could not be read"


@dataclass(frozen=True, eq=False)
class Verdict:
    """A detector's answer for one image. `label` is None when there is none, and `error` then says why."""

    label: str | None = None
    scores: dict[str, float] | None = None
    bbox: Box | None = None
    mask: Mask | None = field(default=None, repr=False)
    explanation: str | None = None
    error: str | None = None
    uncertain: bool = False
    note: str | None = None
    """What the model was trained on, to be shown beside the verdict."""
    answer: str | None = None
    """A language model's reply, as written."""

    @classmethod
    def from_answer(cls, reply: str, frame: Size | None, size: Size) -> "Verdict":
        """A model's reply as a verdict on an image of `size`. Its box is kept only if `frame` says how to read it."""
        answer = parse_answer(reply)
        if answer.label is None:
            return cls(answer=reply, error=UNREADABLE)
        box = box_in_image(answer.box, frame, size) if frame and answer.label == TAMPERED else None
        return cls(answer.label, bbox=box, explanation=answer.reasoning, answer=reply)

    def to_dict(self, mask: str | None = None) -> dict[str, Any]:
        """The verdict as JSON holds it. `mask` stands in for the array: the path of its PNG."""
        return {**vars(self), "bbox": [round(x, 2) for x in self.bbox] if self.bbox else None, "mask": mask}
