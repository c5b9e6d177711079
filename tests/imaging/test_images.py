import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from sofake.core.errors import BadInput
from sofake.core.folders import image_files
from sofake.imaging.images import encode, image_size, open_image
from support.pictures import photo

CLEAN = photo(0, (48, 32))


def distance(image, other=CLEAN):
    return np.abs(np.asarray(image).astype(int) - np.asarray(other)).mean()


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    turned = CLEAN.copy()
    turned.info["exif"] = exif.tobytes()
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(turned)))
    exif[0x0112] = orientation
    data = encode(
        stored, format, exif=exif, **({} if format == "TIFF" else {"quality": 100, "lossless": True, "subsampling": 0})
    )
    assert distance(open_image(data)) < 1
    assert distance(open_image(open_image(data))) < 1
    assert image_size(data) == CLEAN.size


def test_damaged_tags_and_profiles_are_ignored():
    data = encode(CLEAN, exif=b"Exif\0\0MM\0*\xff\xff\xff\xff", icc_profile=b"not a profile")
    assert distance(open_image(data)) == 0


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "TIFF"), ("P", "PNG"), ("L", "PNG"), ("1", "PNG")])
def test_other_modes_become_rgb(mode, format):
    stored = CLEAN.convert(mode)
    assert distance(open_image(encode(stored, format)), stored.convert("RGB")) == 0


def test_a_profile_is_applied():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red : red + 4], profile[blue : blue + 4] = b"bXYZ", b"rXYZ"
    swapped = Image.fromarray(np.asarray(CLEAN)[..., ::-1])
    assert distance(open_image(encode(swapped, icc_profile=bytes(profile)))) < 1


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_rescaled(format):
    grey = CLEAN.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert distance(open_image(encode(deep, format)), grey.convert("RGB")) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_laid_on_white(mode):
    options = {"transparency": 0} if mode == "P" else {}
    assert open_image(encode(Image.new(mode, (4, 4)), **options)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("format", ["WEBP", "AVIF", "HEIF", "BMP", "TIFF", "JPEG"])
@pytest.mark.parametrize("name", ["wrong.png", "no extension", "Été 写真.JPG"])
def test_files_are_judged_by_content(tmp_path, format, name):
    pillow_heif.register_heif_opener()
    clean = photo(0)
    (tmp_path / name).write_bytes(encode(clean, format, **({} if format == "TIFF" else {"quality": 98})))
    assert [distance(open_image(path), clean) < 7 for path in image_files(tmp_path)] == [True]


def test_an_animation_gives_its_first_frame():
    data = encode(
        Image.new("RGB", (8, 8), "red"), "GIF", save_all=True, append_images=[Image.new("RGB", (8, 8), "blue")]
    )
    assert open_image(data).getpixel((0, 0)) == (255, 0, 0)


def test_clutter_is_passed_over_and_links_do_not_loop(tmp_path):
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "a.txt", "a.json", "a.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "again").symlink_to(tmp_path)
    assert [path.name for path in image_files(tmp_path)] == ["a.jpg"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encode(photo(1), "JPEG")[:2000], "truncated"),
        (encode(photo(1))[:900], "truncated"),
    ],
)
def test_a_broken_file_names_its_cause(data, cause):
    with pytest.raises(BadInput, match=cause):
        open_image(data)


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("trailer", [b"", b"\0" * 99, np.random.default_rng(0).bytes(5000)], ids=len)
def test_a_jpeg_that_lacks_only_its_end_marker_is_read(options, trailer):
    data = encode(photo(1), "JPEG", **options)
    assert distance(open_image(data[:-2] + trailer), open_image(data)) == 0


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_jpeg_cut_at_any_marker_or_between_is_damaged(options):
    data = encode(photo(1), "JPEG", **options)
    markers = [place for place in range(2, len(data) - 2) if data[place] == 0xFF and data[place + 1]]
    for end in [*markers, *range(700, len(data) - 20, 211)]:
        with pytest.raises(BadInput):
            open_image(data[:end])


def test_a_png_with_a_long_editing_history_is_read():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<step/>" * 300_000, zip=True)
    assert distance(open_image(encode(CLEAN, pnginfo=text))) == 0


def with_preview(**options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(np.asarray(CLEAN)[::4, ::4], subfiletype=1, **options)
        writer.write(np.asarray(CLEAN))
    return file.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        with_preview(subifds=1),
        with_preview(extratags=[(50706, "B", 4, (1, 4, 0, 0))]),
        b"II*\0\x10\0\0\0CR\2\0",
        b"\0\0\0\x18ftypcrx ",
        b"FUJIFILMCCD-RAW ",
    ],
    ids=["nef", "dng", "cr2", "cr3", "raf"],
)
def test_a_raw_files_preview_is_never_judged(data):
    with pytest.raises(BadInput, match="RAW"):
        open_image(data)


def test_a_tiff_that_starts_with_a_preview_gives_its_full_picture():
    assert distance(open_image(with_preview())) == 0


@pytest.mark.parametrize("size", [(1, 1), (20_000, 50)])
def test_extreme_sizes_are_read(size):
    assert open_image(encode(Image.new("RGB", size))).size == size


def claiming(width, height):
    data = bytearray(encode(CLEAN))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [17_000, 100_000])
def test_the_pixel_limit_is_checked_from_the_header(side):
    assert image_size(claiming(16_320, 12_240)) == (16_320, 12_240)
    with pytest.raises(BadInput, match="256 megapixels"):
        open_image(claiming(side, side))


def test_nothing_but_pixels_is_left():
    original = Image.open(io.BytesIO(encode(CLEAN, "JPEG", comment="tampered")))
    image = open_image(original)
    assert (image.info, image.format, hasattr(image, "filename")) == ({}, None, False)
    assert original.info["comment"] == b"tampered"
