"""JPEG, PNG and WebP files, rebuilt from only the parts that a decoder needs."""

import re
import struct
import zlib
from collections.abc import Iterator

from sofake.hub.cleaning.color_profile import strip_profile

_JPEG_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
_START_OF_SCAN, _END_OF_IMAGE, _JFIF, _ICC, _ADOBE = 0xDA, 0xD9, 0xE0, 0xE2, 0xEE
_JPEG_TABLES_AND_FRAMES = {*range(0xC0, 0xD0), 0xDB, 0xDC, 0xDD} - {0xC8}
_ICC_NAME = b"ICC_PROFILE\0"
_ICC_BYTES_IN_SEGMENT = 65519

_PNG_CHUNKS = (
    *(b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"acTL", b"fcTL", b"fdAT"),
    *(b"gAMA", b"cHRM", b"sRGB", b"cICP", b"sBIT", b"pHYs"),
)
_LARGEST_PROFILE = 64 << 20

_WEBP_CHUNKS = (b"VP8 ", b"VP8L", b"ALPH", b"ANIM")
_WEBP_EXIF_AND_XMP_FLAGS = 0b1100


def strip_jpeg(data: bytes) -> bytes:
    """The further pictures that phones append, with tags of their own, go with all else after the first one's end."""
    headers, picture, profile = [], [], []
    for marker, content, scan in _jpeg_segments(data):
        if marker in _JPEG_TABLES_AND_FRAMES or marker == _START_OF_SCAN:
            picture += [_jpeg_segment(marker, content), scan]
        elif marker == _JFIF and content.startswith(b"JFIF\0"):
            headers.append(_jpeg_segment(marker, content[:12] + b"\0\0"))  # a thumbnail of 0 by 0 pixels
        elif marker == _ADOBE and content.startswith(b"Adobe"):
            headers.append(_jpeg_segment(marker, content[:12]))
        elif marker == _ICC and content.startswith(_ICC_NAME):
            profile.append(content.removeprefix(_ICC_NAME))
    if profile:
        headers += _jpeg_profile(b"".join(numbered[2:] for numbered in sorted(profile)))
    return b"".join([b"\xff\xd8", *headers, *picture, b"\xff\xd9"])


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each segment's marker and content, and the compressed data that follows it if it starts a scan."""
    found = _JPEG_MARKER.search(data)
    while found and (marker := found[1][0]) != _END_OF_IMAGE:
        start = found.end()
        end = start + int.from_bytes(data[start : start + 2])
        found = _JPEG_MARKER.search(data, end)
        scan_end = found.start() if found else len(data)
        yield marker, data[start + 2 : end], data[end:scan_end] if marker == _START_OF_SCAN else b""


def _jpeg_segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def _jpeg_profile(profile: bytes) -> Iterator[bytes]:
    profile = strip_profile(profile)
    starts = range(0, len(profile), _ICC_BYTES_IN_SEGMENT)
    for number, start in enumerate(starts, 1):
        piece = profile[start : start + _ICC_BYTES_IN_SEGMENT]
        yield _jpeg_segment(_ICC, _ICC_NAME + bytes([number, len(starts)]) + piece)


def strip_png(data: bytes) -> bytes:
    kept = [data[:8]]
    position, name = 8, b""
    while name != b"IEND":
        size, name = struct.unpack_from(">I4s", data, position)
        chunk = data[position : position + size + 12]
        position += size + 12
        if name in _PNG_CHUNKS:
            kept.append(chunk)
        elif name == b"iCCP":
            compressed = chunk[8:-4].partition(b"\0")[2][1:]
            profile = zlib.decompressobj().decompress(compressed, _LARGEST_PROFILE)
            content = b"iCCP" + b"ICC Profile\0\0" + zlib.compress(strip_profile(profile))
            kept.append(struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content)))
    return b"".join(kept)


def strip_webp(data: bytes) -> bytes:
    [size] = struct.unpack_from("<I", data, 4)
    return _riff_chunk(b"RIFF", b"WEBP" + b"".join(_webp_chunks(data[12 : 8 + size])))


def _webp_chunks(data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        content = data[position + 8 : position + 8 + size]
        position += 8 + size + size % 2
        if name in _WEBP_CHUNKS:
            yield _riff_chunk(name, content)
        elif name == b"VP8X":
            yield _riff_chunk(name, bytes([content[0] & ~_WEBP_EXIF_AND_XMP_FLAGS]) + content[1:10])
        elif name == b"ICCP":
            yield _riff_chunk(name, strip_profile(content))
        elif name == b"ANMF":  # a frame: its place and duration, then chunks of its own
            yield _riff_chunk(name, content[:16] + b"".join(_webp_chunks(content[16:])))


def _riff_chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack("<4sI", name, len(content)) + content + bytes(len(content) % 2)
