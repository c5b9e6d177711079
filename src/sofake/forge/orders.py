"""Which rows a shard holds, and what each one's generator or editor is given."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from sofake.core.hashing import digest, seeded
from sofake.core.images import shrink
from sofake.core.labels import FULL_SYNTHETIC, REAL, TAMPERED
from sofake.core.masks import Mask, mask_box
from sofake.core.records import Donor, DropReason, Provenance
from sofake.data.levelling import Framing
from sofake.forge.annotate import Annotated
from sofake.forge.editors import Request
from sofake.forge.index import PHOTOGRAPH
from sofake.forge.masking import Region
from sofake.forge.quality import mask_fault
from sofake.forge.recipe import BuildRecipe, Maker
from sofake.forge.regions import free_form, grow, move_onto

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Order:
    """One row to make."""

    id: str
    label: str
    source: Annotated
    maker: Maker | None = None


@dataclass(frozen=True)
class Draft:
    """An order made ready for its backend."""

    order: Order
    request: Request
    framing: Framing | None = None
    subject: str | None = None
    provenance: Provenance = field(default_factory=Provenance)


class Dropped(Exception):
    """The order cannot be made."""

    def __init__(self, reason: DropReason) -> None:
        super().__init__(reason)
        self.reason = reason


def plan_orders(recipe: BuildRecipe, shard: str, annotated: Sequence[Annotated]) -> Iterator[Order]:
    copies = recipe.train_copies if shard.startswith("train") else 1
    photographs = [entry for entry in annotated if entry.item.origin == PHOTOGRAPH]
    # Imported generators that have a weight take their share of the class from their own folders.
    sharing = [maker for maker in recipe.generators if maker.backend != "folder" or maker.weight]
    for label, makers in ((REAL, []), (FULL_SYNTHETIC, sharing), (TAMPERED, recipe.editors)):
        if label != REAL and not makers:
            continue
        rate = getattr(recipe.rows, label) * copies
        offset, first_turn = seeded(recipe.seed, shard, label).random(2)
        turns = _by_weight(makers, first_turn)
        for position, entry in enumerate(photographs):
            rows = math.floor((position + 1) * rate + offset) - math.floor(position * rate + offset)
            for number in range(rows):
                maker = next(turns) if makers else None
                if maker is None or maker.backend != "folder":
                    yield Order(digest(recipe.seed, entry.item.key, label, number), label, entry, maker)
    for entry in annotated:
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
    prompt = description.caption if order.maker and order.maker.prompted else ""
    if prompt is None:
        raise Dropped(DropReason.NO_CAPTION)
    return Draft(order, Request(image, _seed(seeded(order.id)), prompt))


def draft_edit(recipe: BuildRecipe, order: Order, neighbours: Sequence[Annotated], attempt: int) -> Draft:
    """`neighbours` are the shard's photographs: a donor is one of them, and so never comes from another split."""
    assert order.maker
    maker, description = order.maker, order.source.description
    rng = seeded(order.id, attempt)
    edits_object = maker.name != "splice" and rng.random() >= maker.freeform
    region = order.source.region if edits_object else None
    if region is None and maker.prompted and not maker.freeform:
        raise Dropped(DropReason.NO_OBJECT)
    moving = maker.backend == "built-in" and maker.name in ("splice", "copy-move")
    framing, canvas, mask = _framed(recipe, order.source, region, rng, small=moving)
    layer, provenance = None, Provenance()
    if moving:
        source = canvas
        if maker.name == "splice":
            donor = _donor(order, neighbours, rng)
            region = donor.region
            _, source, mask = _framed(recipe, donor, region, rng)
            item = donor.item
            provenance["donor"] = Donor(file=item.name, group=item.group, license=item.details.license)
        moved = move_onto(canvas, source, mask, rng, same_image=source is canvas)
        if moved is None:
            raise Dropped(DropReason.MASK_TOO_SMALL)
        layer, mask = moved
    elif region:
        mask = grow(mask, max(min(canvas.size) // 80, 1))  # or the object's rim would be left behind
    if fault := mask_fault(mask, recipe.quality):
        raise Dropped(fault)
    provenance["region"] = "object" if region else "free-form"
    subject = region.name if region else None
    prompt = ""
    if maker.prompted:
        subject = subject and (description.replacement or subject)
        prompt = subject or description.caption or "a photograph"
    return Draft(order, Request(canvas, _seed(rng), prompt, mask, layer), framing, subject, provenance)


def _framed(
    recipe: BuildRecipe, source: Annotated, region: Region | None, rng: np.random.Generator, *, small: bool = False
) -> tuple[Framing, Image.Image, Mask]:
    """The photograph as levelling crops it, with the object's mask in that frame, or else a free-form one."""
    photo = source.item.open()
    framing = recipe.encoding.draw(photo.size, rng, keep=mask_box(region.mask) if region else None)
    mask = framing.mask(region.mask) if region else free_form(framing.size, rng, (0.04, 0.15 if small else 0.35))
    return framing, framing.image(photo), mask


def _donor(order: Order, neighbours: Sequence[Annotated], rng: np.random.Generator) -> Annotated:
    others = [entry for entry in neighbours if entry.item.group != order.source.item.group]
    donors = [entry for entry in others if entry.object_name] or others
    if not donors:
        raise Dropped(DropReason.NO_DONOR)
    return donors[rng.integers(len(donors))]


def _by_weight(makers: Sequence[Maker], start: float) -> Iterator[Maker]:
    """The makers in proportion to their weights, evenly enough that a few rows already show each of them."""
    edges = np.cumsum([maker.weight or 1 for maker in makers])
    for turn in itertools.count():
        yield makers[int(np.searchsorted(edges, (start + turn * _GOLDEN) % 1 * edges[-1]))]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
