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
from sofake.forge.stages.annotate import DescribedImage
from sofake.forge.stages.check import mask_fault
from sofake.forge.stages.mask import ObjectRegion
from sofake.imaging.masks import Mask, mask_box, mask_image
from sofake.imaging.regions import free_form, grow, move_onto
from sofake.schema.sample import Donor, DropReason, Provenance


@dataclass(frozen=True, eq=False)
class Draft:
    """A task made ready for its backend. An edit also has its mask, its framing and what it changes."""

    task: RowTask
    source: DescribedImage
    request: Request
    mask: Mask | None = None
    framing: Framing | None = None
    subject: str | None = None
    provenance: Provenance = field(default_factory=Provenance)


class RowDropped(Exception):
    """The task cannot be made."""

    def __init__(self, reason: DropReason) -> None:
        super().__init__(reason)
        self.reason = reason


def final_framing(recipe: BuildRecipe, task: RowTask, image: Image.Image) -> Framing:
    """For a row that is not edited. Its `size` does not depend on the image's."""
    return recipe.encoding.draw(image.size, seeded(task.id, "framing"))


def draft_image(recipe: BuildRecipe, task: RowTask, source: DescribedImage) -> Draft:
    """For a photograph, an imported image, or a generator's input."""
    generator, image, caption = task.generator, task.item.open(), source.description.caption
    if generator and generator.needs_prompt and not caption:
        raise RowDropped(DropReason.NO_CAPTION)
    prompt = caption if generator and generator.prompted else None
    size = final_framing(recipe, task, image).size
    request = Request(image, size, _seed(seeded(task.id)), prompt or "", caption=caption)
    return Draft(task, source, generator.request(request) if generator else request)


def draft_edit(
    recipe: BuildRecipe, task: RowTask, source: DescribedImage, neighbours: Sequence[DescribedImage], attempt: int
) -> Draft:
    """`neighbours` are the shard's photographs: a donor is one of them, and so never comes from another split."""
    assert task.generator
    generator, caption = task.generator, source.description.caption
    rng = seeded(task.id, attempt)
    splicing = isinstance(generator, BuiltIn) and generator.name == "splice"
    moving = splicing or (isinstance(generator, BuiltIn) and generator.name == "copy-move")
    edits_object = not splicing and rng.random() >= generator.freeform
    region = source.region if edits_object else None
    if region is None and generator.needs_prompt and not generator.freeform:
        raise RowDropped(DropReason.NO_OBJECT)
    framing, canvas, mask = _framed(recipe, source, region, rng, small=moving)
    layer, provenance = None, Provenance()
    if moving:
        taken_from = canvas
        if splicing:
            donor = _donor(task, neighbours, rng)
            region = donor.region
            _, taken_from, mask = _framed(recipe, donor, region, rng, small=False)
            item = donor.item
            provenance["donor"] = Donor(file=item.name, group=item.group, license=item.details.license)
        moved = move_onto(canvas, taken_from, mask, rng, same_image=not splicing)
        if moved is None:
            raise RowDropped(DropReason.MASK_TOO_SMALL)
        layer, mask = moved
    elif region:
        mask = grow(mask, max(min(canvas.size) // 80, 1))  # or the object's rim would be left behind
    if fault := mask_fault(mask, recipe.quality):
        raise RowDropped(fault)
    provenance["region"] = "object" if region else "free-form"
    subject = region.name if region else None
    prompt = ""
    if generator.prompted:
        subject = subject and (source.description.replacement or subject)
        prompt = subject or caption or "a photograph"
    request = Request(canvas, canvas.size, _seed(rng), prompt, mask_image(mask), caption=caption, layer=layer)
    return Draft(task, source, generator.request(request), mask, framing, subject, provenance)


def _framed(
    recipe: BuildRecipe, source: DescribedImage, region: ObjectRegion | None, rng: np.random.Generator, *, small: bool
) -> tuple[Framing, Image.Image, Mask]:
    """The photograph as levelling crops it, with the object's mask in that frame, or else a free-form one."""
    photo = source.item.open()
    framing = recipe.encoding.draw(photo.size, rng, keep=mask_box(region.mask) if region else None)
    mask = framing.mask(region.mask) if region else free_form(framing.size, rng, (0.04, 0.15 if small else 0.35))
    return framing, framing.image(photo), mask


def _donor(task: RowTask, neighbours: Sequence[DescribedImage], rng: np.random.Generator) -> DescribedImage:
    others = [entry for entry in neighbours if entry.item.group != task.item.group]
    donors = [entry for entry in others if entry.object_name] or others
    if not donors:
        raise RowDropped(DropReason.NO_DONOR)
    return donors[rng.integers(len(donors))]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
