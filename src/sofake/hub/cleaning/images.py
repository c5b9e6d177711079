"""Taking the metadata out of an image's file. Only what is known to decide the pixels is kept."""

import contextlib
import struct
import zlib
from collections.abc import Callable

from PIL import Image

from sofake.core.errors import BadInput
from sofake.hub.cleaning.color_profile import strip_profile
from sofake.hub.cleaning.containers import strip_jpeg, strip_png, strip_webp
from sofake.imaging.images import encode, open_image, opened, upright

_STRIPPERS: dict[str | None, Callable[[bytes], bytes]] = {
    "JPEG": strip_jpeg,
    "MPO": strip_jpeg,
    "PNG": strip_png,
    "WEBP": strip_webp,
}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def without_metadata(data: bytes) -> bytes:
    """A file with the same pixels and colours, and nothing else. The commonest formats keep their compressed data.

    Of any other format, the first frame is saved again without loss. That is all that sofake reads of it.

    Raises:
        BadInput: if it is not an image that can be read.
    """
    with opened(data) as image:
        strip = _STRIPPERS.get(image.format)
    # Each way is tried until one gives the same pixels. A file that is not built as its format says fails the first.
    for attempt in filter(None, (strip, _saved_losslessly)):
        with contextlib.suppress(BadInput, ValueError, LookupError, struct.error, zlib.error):
            stripped = attempt(data)
            if stripped == data or open_image(stripped) == open_image(data):
                return stripped
    return encode(open_image(data))


def _saved_losslessly(data: bytes) -> bytes:
    with opened(data) as image:
        turned = upright(image)
        pixels = Image.new(turned.mode, turned.size)
        pixels.paste(turned)
        if turned.palette:
            pixels.putpalette(turned.palette)
        if "transparency" in image.info:
            pixels.info["transparency"] = image.info["transparency"]
        if image.info.get("icc_profile"):
            pixels.info["icc_profile"] = strip_profile(image.info["icc_profile"])
        if pixels.mode in _PNG_MODES:
            return strip_png(encode(pixels))
        return encode(pixels, "TIFF", compression="tiff_adobe_deflate")
