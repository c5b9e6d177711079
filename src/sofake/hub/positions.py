"""Taking the place where a photograph was taken out of the copy that goes to the Hub."""

import re
from collections.abc import Iterator
from pathlib import Path

from sofake.core.errors import BadInput
from sofake.core.images import encode, open_image, opened
from sofake.data.shards import read_parquet, write_parquet
from sofake.data.tables import Record

_GPS_TAG = 0x8825
_POSITION_TEXT = re.compile(rb"GPS(?:Latitude|Longitude)|Raw profile type (?:exif|APP1|xmp)")


def has_position(data: bytes) -> bool:
    try:
        with opened(data) as image:
            if image.format == "PNG" and b"XIf" not in data and b"Xt" not in data:
                return False  # asking Pillow for a PNG's tags decodes all of it
            if _GPS_TAG in image.getexif() or image.format == "MPO":  # its further pictures have tags of their own
                return True
            texts = b" ".join(_as_bytes(part) for pair in image.info.items() for part in pair)
            return any(_POSITION_TEXT.search(text) for text in (data, texts))
    except BadInput:
        return True  # tags that we cannot read may hold anything


def without_position(data: bytes) -> bytes:
    """The same pixels without tags. A JPEG keeps its compressed data; any other format becomes a PNG."""
    pixels = open_image(data)
    if data.startswith(b"\xff\xd8"):
        stripped = b"".join(_jpeg_without_tags(data))
        try:
            if not has_position(stripped) and open_image(stripped).tobytes() == pixels.tobytes():
                return stripped
        except BadInput:
            pass
    return encode(pixels)


def shard_without_positions(shard: Path, copy: Path) -> Path:
    """The shard itself if none of its images says where it was taken, and otherwise a cleaned copy."""
    import pyarrow.parquet as pq

    def cleaned(row: Record) -> Record:
        data = row["image"]["bytes"]
        return row | {"image": {"bytes": without_position(data), "path": None}} if has_position(data) else row

    if not any(has_position(row["image"]["bytes"]) for row in read_parquet(shard)):
        return shard
    write_parquet(copy, map(cleaned, read_parquet(shard)), pq.read_schema(shard))
    return copy


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else value.encode(errors="replace") if isinstance(value, str) else b""


def _jpeg_without_tags(data: bytes) -> Iterator[bytes]:
    """Leaves out EXIF, XMP, IPTC, comments, and the further pictures that phones append with tags of their own."""
    yield data[:2]
    position = 2
    while position + 4 <= len(data) and data[position] == 0xFF and data[position + 1] != 0xDA:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4], "big")
        marker, segment = data[position + 1], data[position:end]
        colours = marker in (0xE0, 0xEE) or segment[4:].startswith(b"ICC_PROFILE")
        if marker < 0xE0 or colours:
            yield segment
        position = end
    yield data[position : data.find(b"\xff\xd9", position) + 2]
