"""A dataset's masks and boxes, from how their makers drew them to how the rest of sofake takes them."""

import contextlib
from dataclasses import replace

from sofake.core.errors import BadInput
from sofake.imaging.conventions import Conventions, Cue
from sofake.imaging.masks import MaskPicture, is_same_shape, mask_box, mask_png, mask_size, resize_mask
from sofake.imaging.placement import Canvas, WrittenBox, place_box, place_true_mask
from sofake.schema.sample import Sample

_AMBIGUOUS_FRAME = "masks or boxes fitted a turned photograph both ways, and were left out"


def normalize_annotations(sample: Sample, conventions: Conventions) -> Sample:
    """The sample with a mask that `read_mask` reads rightly, and a box in the upright image's pixels."""
    if not (sample.mask or sample.bbox):
        return sample
    canvas = _canvas(sample)
    if canvas and canvas.orientation == 1 and conventions.mask_color is None:  # most rows: the mask can wait
        box = sample.bbox and place_box(WrittenBox(sample.bbox), canvas, conventions, None).box
        return replace(sample, bbox=box)
    placed, cues = place_annotations(sample, conventions)
    if Cue.EITHER_FRAME not in cues:
        return placed
    provenance = sample.provenance.copy()
    provenance["notes"] = [*provenance.get("notes", ()), _AMBIGUOUS_FRAME]
    return replace(sample, mask=None, bbox=None, provenance=provenance)


def place_annotations(sample: Sample, conventions: Conventions) -> tuple[Sample, list[Cue]]:
    """The sample with its mask and box placed, and what they show. A faulty mask stays, for its user to report."""
    canvas = _canvas(sample)
    if canvas is None:
        return sample, []
    cues: list[Cue] = []
    bounds = None
    with contextlib.suppress(BadInput):
        if sample.mask:
            mask, _, mask_cues = place_true_mask(MaskPicture.read(sample.mask), canvas, conventions)
            if is_same_shape(mask_size(mask), canvas.size):
                sample = replace(sample, mask=mask_png(mask))
                bounds = mask_box(resize_mask(mask, canvas.size))
                cues += mask_cues
    if sample.bbox:
        box, box_cues = place_box(WrittenBox(sample.bbox), canvas, conventions, bounds)
        sample = replace(sample, bbox=box)
        cues += box_cues
    return sample, cues


def _canvas(sample: Sample) -> Canvas | None:
    try:
        return Canvas.of(sample.image)
    except BadInput:  # whoever decodes the image reports it
        return None
