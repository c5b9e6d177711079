"""Made-up secrets, images that carry them, and a search that looks inside every container that is published."""

import contextlib
import io
import re
import struct
import tarfile
import zlib
from pathlib import Path

import pyarrow.parquet as pq
from PIL import Image, ImageCms, PngImagePlugin

from sofake.imaging.images import encode

KEY = "plantedkey7741"
TOKEN = "sk-" + "Planted9" * 5
LINK = "https://ann:plantedpassword@photos.example/p/1.jpg?id=1&X-Amz-Signature=plantedsignature"
OWNER = "Zelda Quillfeather"
PLACE = "12 Marzipan Street"
HOME = "/home/zquillfeather/Pictures"
WORDS = (KEY, "planted9", "plantedpassword", "plantedsignature", "quillfeather", "marzipan")
TEXT = f"{OWNER}, {PLACE}, {HOME}/a.jpg, {LINK}, {KEY}, {TOKEN}"

WORKSPACE_WITH_SECRETS = Path(__file__).parents[1] / "hub" / "workspace_with_secrets"
"""A workspace that the first release made from `support.planted_inputs.make_dataset`."""


def profile(description=OWNER):
    """An ICC profile with red and blue swapped, so that losing it shows, and with a name as its copyright."""
    standard = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = standard.replace(b"rXYZ", b"xXYZ").replace(b"bXYZ", b"rXYZ").replace(b"xXYZ", b"bXYZ")
    notice = "No copyright, use freely"
    return swapped.replace(notice.encode("utf-16-be"), description.ljust(len(notice)).encode("utf-16-be"))


def tagged(image, format, **options):
    """The image with the secrets in every place that its format has for text, and after its end."""
    exif = Image.Exif()
    exif.update({0x013B: OWNER, 0x010E: TEXT})
    exif.get_ifd(0x8769).update({0xA430: OWNER, 0xA431: KEY})
    exif.get_ifd(0x8825).update({1: "N", 2: (48.0, 51.0, 30.0), 28: PLACE.encode()})
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Comment", TEXT, zip=True)
    texts.add_itxt("Author", OWNER, zip=True)
    texts.add(b"prVt", TEXT.encode())
    tags = {"exif": exif.tobytes(), "xmp": f"<x>{TEXT}</x>".encode(), "comment": TEXT.encode(), "pnginfo": texts}
    if image.mode in ("RGB", "RGBA"):
        tags["icc_profile"] = profile()
    data = encode(image, format, **tags | options)
    if format == "JPEG":
        iptc = b"Photoshop 3.0\0" + TEXT.encode()
        thumbnail = b"JFXX\0\x10" + TEXT.encode()
        segments = [(0xED, iptc), (0xE0, thumbnail)]
        added = b"".join(struct.pack(">BBH", 255, marker, len(body) + 2) + body for marker, body in segments)
        data = data[:2] + added + data[2:-2] + added + data[-2:]
    trailer = struct.pack(">I4s", len(TEXT) + 8, b"uuid") + TEXT.encode()
    return data + trailer


def found_in(data):
    """The planted words in a file, in any case, as UTF-8 or UTF-16, at any depth."""
    layers = [layer.replace(b"\0", b"").lower() for layer in _layers(data)]
    return {word for word in WORDS if any(word.encode() in layer for layer in layers)}


def _layers(data):
    yield data  # which covers the header of a safetensors file
    if data.startswith(b"PAR1"):
        table = pq.read_table(io.BytesIO(data))
        yield repr(table.schema.metadata).encode()
        for column in table.flatten().columns:
            for cell in column.to_pylist():
                yield from _layers(cell if isinstance(cell, bytes) else str(cell).encode())
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for member in archive:
                yield from _layers(archive.extractfile(member).read())
    elif data.startswith(b"\x89PNG"):
        for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", data):
            with contextlib.suppress(zlib.error):
                yield zlib.decompressobj().decompress(data[start.start() :])
