"""What each row's generator or editor is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from sofake.core.hashing import seeded
from sofake.data.levelling import Framing
from sofake.forge.backends.base import Request
from sofake.forge.backends.built_in import BuiltIn
from sofake.forge.plan.tasks import RowTask
from sofake.forge.recipe import BuildRecipe
from sofake.forge.stages.annotate import Annotated
from sofake.forge.stages.check import mask_fault
from sofake.forge.stages.mask import ObjectRegion
from sofake.imaging.masks import Mask, mask_box, mask_image
from sofake.imaging.regions import free_form, grow, move_onto
from sofake.schema.sample import Donor, DropReason, Provenance


@dataclass(frozen=True, eq=False)
class Draft:
    """An order made ready for its backend. An edit also has its mask, its framing and what it changes."""

    order: RowTask
    source: Annotated
    request: Request
    mask: Mask | None = None
    framing: Framing | None = None
    subject: str | None = None
    provenance: Provenance = field(default_factory=Provenance)


class Dropped(Exception):
    """The order cannot be made."""

    def __init__(self, reason: DropReason) -> None:
        super().__init__(reason)
        self.reason = reason


def final_framing(recipe: BuildRecipe, order: RowTask, image: Image.Image) -> Framing:
    """For a row that is not edited. Its `size` does not depend on the image's."""
    return recipe.encoding.draw(image.size, seeded(order.id, "framing"))


def draft_image(recipe: BuildRecipe, order: RowTask, source: Annotated) -> Draft:
    """For a photograph, an imported image, or a generator's input."""
    maker, image, caption = order.maker, order.item.open(), source.description.caption
    if maker and maker.needs_prompt and not caption:
        raise Dropped(DropReason.NO_CAPTION)
    prompt = caption if maker and maker.prompted else None
    size = final_framing(recipe, order, image).size
    request = Request(image, size, _seed(seeded(order.id)), prompt or "", caption=caption)
    return Draft(order, source, maker.request(request) if maker else request)


def draft_edit(
    recipe: BuildRecipe, order: RowTask, source: Annotated, neighbours: Sequence[Annotated], attempt: int
) -> Draft:
    """`neighbours` are the shard's photographs: a donor is one of them, and so never comes from another split."""
    assert order.maker
    maker, description = order.maker, source.description
    rng = seeded(order.id, attempt)
    splicing = isinstance(maker, BuiltIn) and maker.name == "splice"
    moving = splicing or (isinstance(maker, BuiltIn) and maker.name == "copy-move")
    edits_object = not splicing and rng.random() >= maker.freeform
    region = source.region if edits_object else None
    if region is None and maker.needs_prompt and not maker.freeform:
        raise Dropped(DropReason.NO_OBJECT)
    framing, canvas, mask = _framed(recipe, source, region, rng, small=moving)
    layer, provenance = None, Provenance()
    if moving:
        taken_from = canvas
        if splicing:
            donor = _donor(order, neighbours, rng)
            region = donor.region
            _, taken_from, mask = _framed(recipe, donor, region, rng)
            item = donor.item
            provenance["donor"] = Donor(file=item.name, group=item.group, license=item.details.license)
        moved = move_onto(canvas, taken_from, mask, rng, same_image=not splicing)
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
    request = Request(
        canvas, canvas.size, _seed(rng), prompt, mask_image(mask), caption=description.caption, layer=layer
    )
    return Draft(order, source, maker.request(request), mask, framing, subject, provenance)


def _framed(
    recipe: BuildRecipe,
    source: Annotated,
    region: ObjectRegion | None,
    rng: np.random.Generator,
    *,
    small: bool = False,
) -> tuple[Framing, Image.Image, Mask]:
    """The photograph as levelling crops it, with the object's mask in that frame, or else a free-form one."""
    photo = source.item.open()
    framing = recipe.encoding.draw(photo.size, rng, keep=mask_box(region.mask) if region else None)
    mask = framing.mask(region.mask) if region else free_form(framing.size, rng, (0.04, 0.15 if small else 0.35))
    return framing, framing.image(photo), mask


def _donor(order: RowTask, neighbours: Sequence[Annotated], rng: np.random.Generator) -> Annotated:
    others = [entry for entry in neighbours if entry.item.group != order.item.group]
    donors = [entry for entry in others if entry.object_name] or others
    if not donors:
        raise Dropped(DropReason.NO_DONOR)
    return donors[rng.integers(len(donors))]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
