"""Telling a JPEG that lacks only its end marker from one that was cut short."""

import io
import re

from PIL import Image

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_START_OF_SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_COEFFICIENTS = 64
# Each has a restart marker, for a picture that was cut just before one. The decoder heeds at least one of the three.
_FILLERS = (b"\x00" * 256 + b"\xff\xd0", b"\x6b" * 256 + b"\xff\xd1", b"\xa5" * 256 + b"\xff\xd2")


def with_end_marker(data: bytes) -> bytes:
    """A JPEG whose picture is whole, closed with the end marker that it lacked. Any other file is returned as it is."""
    if not data.startswith(b"\xff\xd8") or data.endswith(_END):
        return data
    end = _end_of_picture(data)
    if end is None or data.startswith(_END, end) or _pixels(data) is not None:
        return data
    # The decoder fills a cut picture with grey. Only a whole one looks the same whatever bytes follow it.
    first, *others = (_pixels(data[:end] + filler * 2 + _END) for filler in _FILLERS)
    is_intact = first is not None and all(pixels == first for pixels in others)
    return data[:end] + _END if is_intact else data


def _end_of_picture(data: bytes) -> int | None:
    """Where the last scan's data stops, or None if a scan is missing."""
    position, lacking = 2, 0
    while found := _MARKER.search(data, position):
        start = found.end()
        position = start + int.from_bytes(data[start : start + 2])
        segment = data[start + 2 : position]
        if len(segment) < 6:
            continue
        if found[1][0] in _FRAMES:
            lacking = segment[5] * _COEFFICIENTS
        elif found[1][0] == _START_OF_SCAN:
            components, first, last, dropped_bits = segment[0], segment[-3], segment[-2], segment[-1] & 15
            lacking -= 0 if dropped_bits else components * (last - first + 1)
            if lacking <= 0:
                following = _MARKER.search(data, position)
                return following.start() if following else len(data)
    return None


def _pixels(data: bytes) -> bytes | None:
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
            return image.tobytes()
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
