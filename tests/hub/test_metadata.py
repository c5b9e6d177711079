import contextlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from sofake.core.errors import BadInput
from sofake.hub.cleaning.images import without_metadata
from sofake.imaging.images import encode, open_image
from support.pictures import photo
from support.planted import WORDS, found_in, tagged

FRAMES = {"save_all": True, "append_images": [photo(1)]}


def picture(mode):
    image = photo(0).convert("L" if mode == "I;16" else mode)
    if mode == "RGBA":
        image.putalpha(photo(2).convert("L"))
    return Image.fromarray(np.asarray(image).astype(np.uint16) * 257) if mode == "I;16" else image


@pytest.mark.parametrize(
    ("format", "mode", "options", "published_as"),
    [
        ("JPEG", "RGB", {}, "JPEG"),
        ("JPEG", "RGB", {"progressive": True, "restart_marker_blocks": 4}, "JPEG"),
        ("JPEG", "CMYK", {}, "JPEG"),
        ("MPO", "RGB", FRAMES, "JPEG"),
        *(("PNG", mode, {}, "PNG") for mode in ("RGB", "RGBA", "P", "1", "I;16")),
        ("WEBP", "RGB", {}, "WEBP"),
        ("WEBP", "RGBA", {}, "WEBP"),
        ("WEBP", "RGB", FRAMES, "WEBP"),
        ("GIF", "P", {"transparency": 3}, "PNG"),
        ("GIF", "P", FRAMES | {"loop": 0}, "PNG"),
        ("AVIF", "RGB", {}, "PNG"),
        ("AVIF", "RGBA", {}, "PNG"),
        ("AVIF", "RGB", FRAMES, "PNG"),
        *(("TIFF", mode, {}, "PNG") for mode in ("RGB", "RGBA", "P", "I;16")),
        ("TIFF", "CMYK", {}, "TIFF"),
        *((format, "RGB", {}, "PNG") for format in ("BMP", "JPEG2000", "PPM")),
    ],
)
def test_metadata_goes_and_the_pixels_stay(format, mode, options, published_as):
    data = tagged(picture(mode), format, **options)
    stripped = without_metadata(data)
    assert (found_in(data), found_in(stripped)) == (set(WORDS), set())
    before, after = Image.open(io.BytesIO(data)), Image.open(io.BytesIO(stripped))
    assert after.format == published_as
    assert np.array_equal(after.convert("RGBA"), before.convert("RGBA"))
    assert open_image(stripped) == open_image(data)
    assert bool(after.info.get("icc_profile")) == bool(before.info.get("icc_profile"))
    assert not after.getexif().get_ifd(0x8825)
    assert without_metadata(stripped) == stripped
    if published_as == format:
        assert len(stripped) < len(data)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_file_with_only_a_standard_profile_is_unchanged(format):
    standard = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    data = encode(photo(0), format, icc_profile=standard)
    assert without_metadata(data) == data


def test_a_turned_photograph_stays_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(photo(0), "JPEG", exif=exif)
    assert open_image(without_metadata(data)) == open_image(data)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "AVIF"]), st.integers(0, 1500), st.integers(0, 255))
def test_a_damaged_file_keeps_its_pixels_or_is_refused(format, place, byte):
    data = bytearray(tagged(photo(0, (16, 16)), format))
    data[place % len(data)] = byte
    with contextlib.suppress(BadInput):
        stripped = without_metadata(bytes(data))
        assert open_image(stripped) == open_image(bytes(data))
