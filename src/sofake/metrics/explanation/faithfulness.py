"""Faithfulness: the share of a rationale's checkable claims that agree with the truth.

docs/training-so-fake-r1.md lists them.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sofake.imaging.boxes import Box, box_area
from sofake.schema.claims import cues, is_report, label_of, own_cues, place_fit, places, sentences
from sofake.schema.facts import COLOURS, MUCH, SIZES, UNIT, HeadFinding, ImageFacts
from sofake.schema.labels import FAKE, REAL, TAMPERED

CONSTANT_TEXT = "Much of the picture is grey. The detector found no sign of forgery. No sign of forgery stands out."
"""The baseline that looks at nothing."""

COLUMNS = ("agreed", "made", "shuffled_agreed", "shuffled_made", "constant_agreed", "constant_made")
"""What `count_claims` gives for each row."""

_COLOUR = rf"(?P<colour>{'|'.join(COLOURS)}|gray)\b"
_PICTURE = r"(?:picture|image|photo|photograph)"
_PICTURE_COLOUR = re.compile(rf"\b(?:(?:much|most) of the {_PICTURE} is|{_PICTURE} is (?:mostly|mainly)) {_COLOUR}")
_REGION_COLOUR = re.compile(rf"\b(?:much|most) of (?:it|the region) (?:is )?{_COLOUR}")
_SIZE = re.compile(r"\b(small|tiny|medium|large|big)(?:-sized)? (?:\w+ )?(?:region|area|patch|part)\b")
_SYNONYMS = {"gray": "grey", "tiny": "small", "big": "large"}
_CONFIDENCE = re.compile(r"\b(\d{1,3})% (?:sure|confiden)")
_SHOWS = re.compile(rf"\b{_PICTURE} (?:shows|depicts) (?!no |signs? |traces? |evidence )([^.]+)")
_COVERS = re.compile(r"\b(?:it|region) covers (?:the|an?) ([^.,]+)")
_POINTS = re.compile(r"\b(?:region|look at)\b")
_FILLER = frozenset({"the", "and", "with", "are", "its", "some", "that", "this", "there", "from", "for", "near"})
_TOOL = re.compile(
    r"\b(?:photoshop|midjourney|dall.?e|stable.diffusion|sdxl|flux|imagen|firefly|gpt|ideogram|recraft|seedream"
    r"|nano.banana|stylegan|lama)\b"
)
_METHOD_OF_WORD = {
    **dict.fromkeys(("pasted", "pasted in", "spliced", "splicing", "inserted"), "splice"),
    **dict.fromkeys(("cloned", "copied"), "copy-move"),
    **dict.fromkeys(("erased", "removed"), "removal"),
    **dict.fromkeys(("redrawn", "inpainted", "inpainting"), "redraw"),
    "filled in": "patch-fill",
}
_SIZE_SLACK = 1.25  # a region this near a limit may be called by either name


class Kind(StrEnum):
    """What a claim is about."""

    CLASS = "class"
    PLACE = "place"
    SIZE = "size"
    COVERS = "covers"
    PICTURE = "picture"
    METHOD = "method"
    FINDING = "finding"


class Claim(NamedTuple):
    kind: Kind
    says: object
    """Tells two claims of a kind apart, so that one made twice counts once."""
    true: bool | None
    """None where the truth does not tell."""


def check_claims(text: str, truth: ImageFacts) -> list[Claim]:
    """The text's distinct claims that `truth` can settle."""
    claims = []
    if label := label_of(own_cues(text)):
        either_forgery = truth.label == FAKE and label != REAL
        claims.append(Claim(Kind.CLASS, label, label == truth.label or either_forgery))
    for sentence in sentences(text):
        claims += _about_the_picture(sentence, truth)
        claims += _about_the_method(sentence, truth)
        if not is_report(sentence):
            claims += _about_the_edit(sentence, truth)
        elif truth.told:
            claims += _about_the_finding(sentence, truth.told)
    return [claim for claim in dict.fromkeys(claims) if claim.true is not None]


def overclaims(text: str) -> list[str]:
    """The words that go past any evidence in the pixels: they call the image genuine, or name a method or a tool."""
    said = [cue for sentence in sentences(text) for cue in cues(sentence) if not cue.denied]
    words = [cue.word for cue in said if cue.label == REAL or cue.word in _METHOD_OF_WORD]
    return words + _TOOL.findall(" ".join(sentences(text)))


def count_claims(texts: Sequence[str], truths: Sequence[ImageFacts]) -> NDArray[np.float64]:
    """For each image, a row of `COLUMNS`: the counts for its own text, for another image's, and for the constant one.

    The shuffle is seeded, leaves no text with its own image, and does not depend on the order of the rows.
    """
    ordered = sorted(range(len(texts)), key=lambda row: (texts[row], truths[row].label, str(truths[row].colours)))
    ring = [ordered[place] for place in np.random.RandomState(0).permutation(len(texts))]
    counts = np.zeros((len(texts), len(COLUMNS)))
    for row, other in zip(ring, ring[1:] + ring[:1], strict=True):
        borrowed = texts[other] if other != row else ""
        counts[row] = [count for text in (texts[row], borrowed, CONSTANT_TEXT) for count in _count(text, truths[row])]
    return counts


def _count(text: str, truth: ImageFacts) -> tuple[int, int]:
    claims = check_claims(text, truth)
    return sum(bool(claim.true) for claim in claims), len(claims)


def _about_the_picture(sentence: str, truth: ImageFacts) -> Iterator[Claim]:
    for colour in _PICTURE_COLOUR.findall(sentence):
        yield Claim(Kind.PICTURE, colour, _has_much(truth.colours, colour))
    for scene in _SHOWS.findall(sentence):
        yield Claim(Kind.PICTURE, scene, _is_described(scene, truth.caption))


def _about_the_edit(sentence: str, truth: ImageFacts) -> Iterator[Claim]:
    """Where an image has no edit, whatever is said of its edit is false."""
    found = list(cues(sentence))
    claims: list[Claim] = []
    if label_of(found) == TAMPERED or (not found and _POINTS.search(sentence)):
        claims += _about_a_box(sentence, truth.box)
    for colour in _REGION_COLOUR.findall(sentence):
        claims.append(Claim(Kind.COVERS, colour, _has_much(truth.box_colours, colour)))
    for thing in _COVERS.findall(sentence):
        claims.append(Claim(Kind.COVERS, thing, _is_described(thing, truth.subject)))
    for claim in claims:
        yield claim if truth.label in (TAMPERED, FAKE) else claim._replace(true=False)


def _about_the_finding(sentence: str, told: HeadFinding) -> Iterator[Claim]:
    if label := label_of(list(cues(sentence))):
        yield Claim(Kind.FINDING, label, label == told.label)
    for percent in _CONFIDENCE.findall(sentence):
        yield Claim(Kind.FINDING, percent, abs(int(percent) - 100 * told.confidence) <= 1)
    for claim in _about_a_box(sentence, told.box):
        yield Claim(Kind.FINDING, claim.says, bool(claim.true))
    for colour in _REGION_COLOUR.findall(sentence):
        yield Claim(Kind.FINDING, colour, _has_much(told.colours, colour))


def _about_a_box(sentence: str, box: Box | None) -> Iterator[Claim]:
    for place in places(sentence):
        yield Claim(Kind.PLACE, place, place_fit(place, box, UNIT) > 0 if box else None)
    for word in _SIZE.findall(sentence):
        name = _SYNONYMS.get(word, word)
        least, most = SIZES[name]
        yield Claim(Kind.SIZE, name, least / _SIZE_SLACK <= box_area(box) <= most * _SIZE_SLACK if box else None)


def _about_the_method(sentence: str, truth: ImageFacts) -> Iterator[Claim]:
    maker = _letters(truth.generator or "")
    for tool in _TOOL.findall(sentence):
        known = bool(maker) or truth.label == REAL
        yield Claim(Kind.METHOD, tool, _letters(tool) in maker if known else None)
    used = {method for method in _METHOD_OF_WORD.values() if _letters(method) in maker}
    for cue in cues(sentence):
        if not cue.denied and (method := _METHOD_OF_WORD.get(cue.word)):
            known = bool(used) or truth.label not in (TAMPERED, FAKE)
            yield Claim(Kind.METHOD, method, method in used if known else None)


def _has_much(shares: Mapping[str, float] | None, colour: str) -> bool | None:
    return None if shares is None else shares.get(_SYNONYMS.get(colour, colour), 0) >= MUCH


def _is_described(phrase: str, description: str | None) -> bool | None:
    """Whether at least half of the phrase's words are in the description."""
    ours = _stems(phrase)
    if not description or not ours:
        return None
    return 2 * len(ours & _stems(description)) >= len(ours)


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[a-z]{3,}", text.lower()) if word not in _FILLER}


def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())
