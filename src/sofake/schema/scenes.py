"""The sentence with which a rationale begins, and how a close-up of a region gives the name of the thing in it."""

import re

from PIL import Image

from sofake.imaging.boxes import Box
from sofake.schema.vocabulary import first_thing

SCENE_PROMPT = "Write a short caption for this image."
"""Asked to "describe", SmolVLM names things more vaguely, as in "a cityscape"."""
OPENING = "The picture shows"
SCENE_TOKENS = 28
"""Enough for the start of an answer and a short sentence."""

_SMALLEST_CLOSE_UP = 0.2  # of each side; a smaller crop shows too little to recognise
_MOST_WORDS = 18
_SCENE = re.compile(rf"{OPENING} ([^.!?<\n]*)([.!?<\n]?)")
# A small model misreads writing, and what it adds in a further clause is more often made up.
_AFTERTHOUGHT = re.compile(
    r"""[;:("“]| '|, possibly | (?:which|that|while|and there) """
    r"|, (?:some|one|all|each) (?:of|with|in|on|is|are|\w+ing) | and the \w+ (?:is|are) "
)
_JOINT = re.compile(r",| (?:and|with|in|on|at|of|near|next|from|against|under|behind|beside|across|by)\b")
_SEVERAL = re.compile(r"\b(?:a few|many) ")
_HOLDER = re.compile(
    r"an? (?:[\w']+ ){0,2}"
    r"(?:(?:person|hand) holding|(?:table|desk|bench|shelf|surface|floor|ground|wall|landscape) with) "
)


def scene_in(reply: str) -> str | None:
    """What follows `OPENING`, cut to a short phrase that ends at a joint, as in "a dog on a lawn"."""
    if (match := _SCENE.search(reply)) is None:
        return None
    scene, is_whole = match[1].strip(), bool(match[2])
    if afterthought := _AFTERTHOUGHT.search(scene):
        scene, is_whole = scene[: afterthought.start()], afterthought[0][-1] not in "\"“':"
    while not is_whole or len(scene.split()) > _MOST_WORDS:
        joints = list(_JOINT.finditer(scene))
        if not joints:
            return None
        # Two joints may stand together, as in "in front of".
        scene = re.sub(r" (?:in front|on top|in the (?:middle|cent(?:re|er)))$", "", scene[: joints[-1].start()])
        is_whole = True
    return scene.strip(" ,") or None


def subject_in(reply: str) -> str | None:
    """The thing that a reply about a close-up is about: the first that it names, but for what only holds another."""
    if (match := _SCENE.search(reply)) is None:
        return None
    scene = _SEVERAL.sub("some ", match[1])
    holder = _HOLDER.match(scene)
    return (holder and first_thing(scene[holder.end() :])) or first_thing(scene)


def close_up(image: Image.Image, box: Box, margin: float = 0.1) -> Image.Image:
    """The part of the image around a box in pixels. The margin is on each side, as a share of the box."""
    left, right = _widened(box[0], box[2], image.width, margin)
    top, bottom = _widened(box[1], box[3], image.height, margin)
    return image.crop((left, top, right, bottom))


def _widened(start: float, end: float, side: int, margin: float) -> tuple[int, int]:
    length = max(end - start, _SMALLEST_CLOSE_UP * side) * (1 + 2 * margin)
    length = min(max(round(length), 1), side)
    first = min(max(round((start + end - length) / 2), 0), side - length)
    return first, first + length
