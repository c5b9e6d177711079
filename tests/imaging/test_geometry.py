import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sofake.core.errors import BadInput
from sofake.imaging.boxes import box_iou, convert_box, read_box, tidy_box, whole_box
from sofake.imaging.conventions import Conventions
from sofake.imaging.degradations import CONDITIONS, AnnotatedImage, propagate
from sofake.imaging.images import encode
from sofake.imaging.masks import MaskPicture, fit_mask, mask_box, mask_iou, read_mask
from sofake.imaging.placement import place_predicted_mask
from support.pictures import block

MASK = block()
BYTES = MASK.astype(np.uint8)
sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))
boxes = st.tuples(*[st.integers(0, 40)] * 4).map(tidy_box).filter(bool)


@pytest.mark.parametrize(
    "source",
    [
        MASK,
        BYTES,
        BYTES.tolist(),
        BYTES[None],
        MASK * 0.2 + 0.4,
        *(encode(Image.fromarray(BYTES * level)) for level in (1, 128, 255)),
        encode(Image.fromarray(MASK)),
        encode(Image.fromarray(BYTES.astype(np.uint16) * 65535)),
        encode(Image.fromarray(BYTES * 255), "JPEG", quality=60),
        encode(Image.fromarray(np.dstack([BYTES * 0, BYTES * 0, BYTES * 90]))),
        encode(Image.fromarray(np.dstack([BYTES * 200, BYTES * 0, BYTES * 0])).convert("P")),
        *(encode(Image.fromarray(np.dstack([BYTES * 0 + ground] * 3 + [BYTES * 255]))) for ground in (0, 255)),
        encode(Image.fromarray(BYTES * 255).convert("RGBA")),
    ],
    ids=lambda source: type(source).__name__,
)
def test_every_form_gives_the_same_mask(source):
    assert np.array_equal(read_mask(source), MASK)


def test_a_faint_heat_map_is_empty_only_when_declared():
    assert read_mask(BYTES * 100).any()
    assert not place_predicted_mask(MaskPicture.read(BYTES * 100), None, Conventions(heat_maps=True)).mask.any()


def test_another_size_is_resized_and_another_shape_refused():
    assert np.array_equal(fit_mask(MASK[::2, ::2], (160, 128)), MASK)
    assert fit_mask(np.ones((341, 512), bool), (1024, 683)).shape == (683, 1024)
    with pytest.raises(BadInput, match="another shape"):
        fit_mask(MASK, (128, 128))


@given(boxes, boxes)
def test_box_iou_is_the_iou_of_the_boxes_masks(a, b):
    first, second = block((40, 40), a), block((40, 40), b)
    assert mask_box(first) == a
    assert (
        box_iou(a, b)
        == pytest.approx(mask_iou(first, second))
        == pytest.approx((first & second).sum() / (first | second).sum())
    )


@given(boxes, sizes, sizes)
def test_converting_there_and_back_changes_nothing(box, source, target):
    assert convert_box(convert_box(box, source, target), target, source) == pytest.approx(box)


@given(st.tuples(*[st.floats(-100, 6000)] * 4), sizes)
def test_a_whole_box_is_already_tidy(box, frame):
    assert tidy_box(whole_box(box, frame), frame) == whole_box(box, frame)


@pytest.mark.parametrize("value", [[1, 2, 3], "a b c d", [1, 2, 3, float("nan")], 7])
def test_a_bad_box_is_refused(value):
    with pytest.raises(BadInput, match="four numbers"):
        read_box(value)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_masks_and_boxes_follow_the_image(condition):
    moved = propagate(AnnotatedImage(Image.fromarray(BYTES * 255).convert("RGB"), MASK, mask_box(MASK)), condition)
    assert mask_iou(np.asarray(moved.image.convert("L")) > 127, moved.mask) > 0.95
    assert box_iou(moved.box, mask_box(moved.mask)) > 0.95


def test_a_wholly_transparent_mask_is_empty():
    assert not read_mask(Image.new("RGBA", (8, 8), (255, 255, 255, 0))).any()


@pytest.mark.parametrize("corner", [10**400, "9" * 400], ids=["number", "text"])
def test_a_corner_too_large_for_a_float_is_refused(corner):
    with pytest.raises(BadInput, match="four numbers"):
        read_box([0, 0, 1, corner])
