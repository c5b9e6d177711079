"""Which rows a shard holds, and what each one's generator or editor is given."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from sofake.core.hashing import digest, seeded
from sofake.core.images import shrink
from sofake.core.labels import FULL_SYNTHETIC, REAL, TAMPERED
from sofake.core.masks import Mask, mask_box
from sofake.data.encoding import Framing
from sofake.forge.editors import Request
from sofake.forge.index import PHOTOGRAPH
from sofake.forge.masking import Region
from sofake.forge.quality import mask_fault
from sofake.forge.recipe import BuildRecipe, Maker
from sofake.forge.regions import free_form, grow, move_onto
from sofake.forge.study import Studied

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Order:
    """One row to make."""

    id: str
    label: str
    source: Studied
    maker: Maker | None = None


@dataclass(frozen=True)
class Draft:
    """An order made ready for its backend."""

    order: Order
    request: Request
    framing: Framing | None = None
    subject: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)


class Declined(Exception):
    """The order cannot be made. The message is the reason it is counted under."""


def plan_orders(recipe: BuildRecipe, shard: str, studied: Sequence[Studied]) -> Iterator[Order]:
    copies = recipe.train_copies if shard.startswith("train") else 1
    photographs = [entry for entry in studied if entry.item.origin == PHOTOGRAPH]
    # Imported generators that have a weight take their share of the class from their own folders.
    sharing = [maker for maker in recipe.generators if maker.backend != "folder" or maker.weight]
    for label, makers in ((REAL, []), (FULL_SYNTHETIC, sharing), (TAMPERED, recipe.editors)):
        if label != REAL and not makers:
            continue
        rate, rng = getattr(recipe.rows, label) * copies, seeded(recipe.seed, shard, label)
        offset, turns = rng.random(), _by_weight(makers, rng.random())
        for position, entry in enumerate(photographs):
            for number in range(math.floor((position + 1) * rate + offset) - math.floor(position * rate + offset)):
                maker = next(turns) if makers else None
                if maker is None or maker.backend != "folder":
                    yield Order(digest(recipe.seed, entry.item.key, label, number), label, entry, maker)
    for entry in studied:
        if entry.item.origin != PHOTOGRAPH:
            maker = recipe.generators[entry.item.origin]
            for number in range(maker.copies * copies):
                yield Order(digest(recipe.seed, entry.item.key, "imported", number), FULL_SYNTHETIC, entry, maker)


def draft_image(recipe: BuildRecipe, order: Order) -> Draft:
    """For a photograph, an imported image, or a generator's input."""
    assert order.label != TAMPERED
    image, description = order.source.item.open(), order.source.description
    if order.maker and order.maker.backend == "autoencoder":
        image = shrink(image, round(1.4 * max(map(max, recipe.encoding.sizes))))
    prompted = order.maker is not None and order.maker.prompted
    if prompted and not description.caption:
        raise Declined("no_caption")
    request = Request(image, _seed(seeded(order.id)), description.caption or "" if prompted else "")
    return Draft(order, request)


def draft_edit(recipe: BuildRecipe, order: Order, neighbours: Sequence[Studied], attempt: int) -> Draft:
    """`neighbours` are the shard's photographs: a donor is one of them, and so never comes from another split."""
    assert order.maker
    maker, rng, description = order.maker, seeded(order.id, attempt), order.source.description
    region = order.source.region if maker.name != "splice" and rng.random() >= maker.freeform else None
    if region is None and maker.prompted and not maker.freeform:
        raise Declined("no_object")
    moving = maker.backend == "built-in" and maker.name in ("splice", "copy-move")
    framing, canvas, mask = _framed(recipe, order.source, region, rng, small=moving)
    layer, provenance = None, {}
    if moving:
        source = canvas
        if maker.name == "splice":
            donor = _donor(order, neighbours, rng)
            _, source, mask = _framed(recipe, donor, region := donor.region, rng)
            provenance["donor"] = {
                "file": donor.item.name,
                "group": donor.item.group,
                "license": donor.item.facts["license"],
            }
        if (moved := move_onto(canvas, source, mask, rng, same_image=source is canvas)) is None:
            raise Declined("mask_too_small")
        layer, mask = moved
    elif region:
        mask = grow(mask, max(min(canvas.size) // 80, 1))  # or the object's rim would be left behind
    if fault := mask_fault(mask, recipe.quality):
        raise Declined(fault)
    subject = (description.replacement if maker.prompted else None) or region.name if region else None
    prompt = subject or description.caption or "a photograph" if maker.prompted else ""
    request = Request(canvas, _seed(rng), prompt, mask, layer)
    return Draft(order, request, framing, subject, {"region": "object" if region else "free-form", **provenance})


def _framed(
    recipe: BuildRecipe, source: Studied, region: Region | None, rng: np.random.Generator, *, small: bool = False
) -> tuple[Framing, Image.Image, Mask]:
    """The photograph under the encoding policy, with the object's mask in that frame, or else a free-form one."""
    photo = source.item.open()
    framing = recipe.encoding.draw(photo.size, rng, keep=mask_box(region.mask) if region else None)
    mask = framing.mask(region.mask) if region else free_form(framing.size, rng, (0.04, 0.15 if small else 0.35))
    return framing, framing.image(photo), mask


def _donor(order: Order, neighbours: Sequence[Studied], rng: np.random.Generator) -> Studied:
    others = [entry for entry in neighbours if entry.item.group != order.source.item.group]
    donors = [entry for entry in others if entry.object_name] or others
    if not donors:
        raise Declined("no_donor")
    return donors[rng.integers(len(donors))]


def _by_weight(makers: Sequence[Maker], start: float) -> Iterator[Maker]:
    """The makers in proportion to their weights, evenly enough that a few rows already show each of them."""
    edges = np.cumsum([maker.weight or 1 for maker in makers])
    for turn in itertools.count():
        yield makers[int(np.searchsorted(edges, (start + turn * _GOLDEN) % 1 * edges[-1]))]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
