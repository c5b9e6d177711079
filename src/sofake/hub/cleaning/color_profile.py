"""An ICC profile without the texts and private tags, which can name a person, a computer or a monitor."""

import re
import struct

_HEADER = 128
_PROFILE_ID = slice(84, 100)
_COLOR_TAG = re.compile(
    rb"[rgb]XYZ|[rgbk]TRC|[AD]2B\d|B2[AD]\d|pre\d|wtpt|bkpt|chad|chrm|cicp|lumi|gamt|meas|view|tech|ciis|rig\d|arts"
)
_TEXT_TAGS = (b"desc", b"cprt", b"dmnd", b"dmdd", b"vued")
# The words of the standard profiles, which are left as they are.
_STANDARD_WORD = re.compile(
    r"s?rgb|srg|iec(61966)?|display|p3|adobe|prophoto|romm|rec|bt|itu|gray|gamma|built|in|colou?r|space|default|profile"
    r"|copyright|c|no|use|freely|cc0|apple|google|hewlett|packard|company|systems|inc(orporated)?|international"
    r"|consortium|reference|viewing|condition|http|www|ch|enus|\d{1,4}",
    re.IGNORECASE,
)


def strip_profile(profile: bytes) -> bytes:
    """The tags that decide colours stay where they are, and every other byte after the header is zeroed."""
    [count] = struct.unpack_from(">I", profile, _HEADER)
    stripped = bytearray(profile[:_HEADER]).ljust(len(profile), b"\0")
    entries = []
    for index in range(count):
        name, offset, size = struct.unpack_from(">4sII", profile, _HEADER + 4 + 12 * index)
        content = profile[offset : offset + size]
        if name in _TEXT_TAGS:
            content = content if _is_standard_text(content) else _empty_text(content)
        elif not _COLOR_TAG.fullmatch(name):
            continue
        stripped[offset : offset + len(content)] = content
        entries.append(struct.pack(">4sII", name, offset, size))
    table = struct.pack(">I", len(entries)) + b"".join(entries)
    stripped[_HEADER : _HEADER + len(table)] = table
    if stripped != profile:
        stripped[_PROFILE_ID] = bytes(16)  # a checksum, where zeros mean that there is none
    return bytes(stripped)


def _is_standard_text(tag: bytes) -> bool:
    if tag.startswith(b"mluc"):
        [translations] = struct.unpack_from(">I", tag, 8)
        text = tag[16 + 12 * translations :].decode("utf-16-be", errors="replace")
    else:
        text = tag[12 if tag.startswith(b"desc") else 8 :].decode("latin-1")
    return all(_STANDARD_WORD.fullmatch(word) for word in re.findall(r"[^\W_]+", text))


def _empty_text(tag: bytes) -> bytes:
    no_translations = struct.pack(">4xII", 0, 12) if tag.startswith(b"mluc") else b""
    return (tag[:4] + no_translations).ljust(len(tag), b"\0")[: len(tag)]
