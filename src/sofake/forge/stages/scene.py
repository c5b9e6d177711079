"""What a finished row shows: its scene, and the thing in its edited region."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from PIL import Image

from sofake.forge.stages.describe import caption_fault
from sofake.imaging.boxes import Box
from sofake.schema.scenes import OPENING, close_up, scene_in, subject_in
from sofake.schema.vocabulary import proper_names, words_of

OPENING_REQUEST = f' Begin with "{OPENING}".'
"""For a model at an endpoint, whose reply cannot be begun for it."""

Describe = Callable[[Sequence[Image.Image]], list[str]]
"""A describer's reply to `scenes.SCENE_PROMPT` for each image."""

_WIDER_MARGIN = 0.4


@dataclass
class Seen:
    """What a describer said of a row, as far as it passed the checks."""

    scene: str | None = None
    subject: str | None = None
    notes: list[str] = field(default_factory=list)
    """What was kept and dropped, in words that follow a count."""


def look_at(describe: Describe, images: Sequence[Image.Image], boxes: Sequence[Box | None]) -> list[Seen]:
    """The scene of each image and, where it has a box, the thing in that.

    A close-up is easily mistaken, so its name stands only if the whole picture, or else a wider close-up, gives it too.
    """
    replies = describe(images)
    seen = [_scene(reply) for reply in replies]
    edits = {row: box for row, box in enumerate(boxes) if box}
    close_replies = describe([close_up(images[row], box) for row, box in edits.items()])
    names = {row: subject_in(reply) for row, reply in zip(edits, close_replies, strict=True)}
    doubted = [row for row, name in names.items() if name and not _mentions(replies[row], name)]
    wider_replies = describe([close_up(images[row], edits[row], _WIDER_MARGIN) for row in doubted])
    second_looks = dict(zip(doubted, wider_replies, strict=True))
    for row, name in names.items():
        if name is None:
            seen[row].notes.append("edits got no name, as their close-up's description has none")
        elif _mentions(second_looks.get(row, replies[row]), name):
            seen[row].subject = name
            seen[row].notes.append("names of edited things were kept")
        else:
            seen[row].notes.append("names of edited things were dropped, as a second look did not confirm them")
    return seen


def _scene(reply: str) -> Seen:
    scene = scene_in(reply)
    if scene is None:
        fault = "are empty, cut off, or not the sentence that was asked for"
    elif caption_fault(scene):
        fault = "repeat the prompt or themselves"
    elif proper_names(scene):
        fault = "hold a proper name, which cannot be verified"
    else:
        return Seen(scene, notes=["descriptions of scenes were kept"])
    return Seen(notes=[f"descriptions of scenes were dropped, as they {fault}"])


def _mentions(reply: str, name: str) -> bool:
    noun = name.split()[-1]
    return not set(words_of(noun)).isdisjoint(words_of(reply))
