"""An AVIF file rebuilt from its main picture alone. Its tags and thumbnails are further items, and are left out."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from sofake.hub.cleaning.color_profile import strip_profile

_PICTURE_PROPERTIES = (
    *(b"av1C", b"ispe", b"pixi", b"pasp", b"colr", b"auxC", b"clap", b"irot", b"imir"),
    *(b"clli", b"mdcv", b"a1op", b"lsel", b"a1lx"),
)
_PICTURE_TYPES = (b"av01", b"grid")
_TILES, _ALPHA, _PREMULTIPLIED = b"dimg", b"auxl", b"prem"
_VERSION_0 = bytes(4)


@dataclass(frozen=True)
class _Reference:
    kind: bytes
    item: int
    targets: tuple[int, ...]


def strip_avif(data: bytes) -> bytes:
    """Raises `ValueError` for the rare forms: an animation, or more than 65,535 items."""
    file = dict(_boxes(data))
    meta = dict(_boxes(file[b"meta"][4:]))
    if b"moov" in file or any(meta[name][0] for name in (b"pitm", b"iinf", b"iref") if name in meta):
        raise ValueError("not a plain still picture")
    references = list(_references(meta.get(b"iref", b"")))
    items = _picture_items(int.from_bytes(meta[b"pitm"][4:6]), references)
    contents = {item: content for item, content in _contents(meta, data) if item in items}
    description = [
        _box(b"hdlr", bytes(8) + b"pict" + bytes(13)),
        _box(b"pitm", meta[b"pitm"][:6]),
        _item_types(meta[b"iinf"], items),
        _item_references([each for each in references if items >= {each.item, *each.targets}]),
        _item_properties(meta[b"iprp"], items),
    ]

    def header(first_offset: int) -> bytes:
        boxes = b"".join([*description, _item_locations(contents, first_offset)])
        return _box(b"ftyp", file[b"ftyp"]) + _box(b"meta", _VERSION_0 + boxes)

    return header(len(header(0)) + 8) + _box(b"mdat", b"".join(contents.values()))


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    position = 0
    while position + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, position)
        start = position + 8
        if size == 1:
            [size] = struct.unpack_from(">Q", data, start)
            start += 8
        position = max(position + size, start) if size else len(data)
        yield name, data[start:position]


def _box(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", len(content) + 8, name) + content


def _references(iref: bytes) -> Iterator[_Reference]:
    for kind, content in _boxes(iref[4:]):
        item, count = struct.unpack_from(">HH", content)
        if kind in (_TILES, _ALPHA, _PREMULTIPLIED):
            yield _Reference(kind, item, struct.unpack_from(f">{count}H", content, 4))


def _picture_items(main: int, references: list[_Reference]) -> set[int]:
    """The main picture, its alpha channel, and the tiles of both."""
    planes = {main} | {each.item for each in references if each.kind == _ALPHA and main in each.targets}
    tiles = {tile for each in references if each.kind == _TILES and each.item in planes for tile in each.targets}
    return planes | tiles


def _contents(meta: dict[bytes, bytes], data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each item's number and bytes."""
    stream = io.BytesIO(meta[b"iloc"])

    def number(size: int) -> int:
        return int.from_bytes(stream.read(size))

    version, _flags = number(1), number(3)
    offset_size, length_size = divmod(number(1), 16)
    base_size, index_size = divmod(number(1), 16)
    if version > 1:
        raise ValueError("not a plain still picture")
    for _ in range(number(2)):
        item = number(2)
        is_in_meta = version == 1 and number(2) == 1
        _file, base = number(2), number(base_size)
        holder = meta[b"idat"] if is_in_meta else data
        extents = []
        for _ in range(number(2)):
            number(index_size if version else 0)
            start = base + number(offset_size)
            extents.append(holder[start : start + number(length_size)])
        yield item, b"".join(extents)


def _item_types(iinf: bytes, items: set[int]) -> bytes:
    entries = []
    for _, entry in _boxes(iinf[6:]):
        item, kind = struct.unpack_from(">4xH2x4s", entry)
        if item in items and kind not in _PICTURE_TYPES:
            raise ValueError("not a plain still picture")
        if item in items:
            entries.append(_box(b"infe", entry[:12] + b"\0"))  # with an empty name
    return _box(b"iinf", _VERSION_0 + struct.pack(">H", len(entries)) + b"".join(entries))


def _item_references(references: list[_Reference]) -> bytes:
    boxes = [
        _box(each.kind, struct.pack(f">HH{len(each.targets)}H", each.item, len(each.targets), *each.targets))
        for each in references
    ]
    return _box(b"iref", _VERSION_0 + b"".join(boxes)) if boxes else b""


def _item_properties(iprp: bytes, items: set[int]) -> bytes:
    boxes = dict(_boxes(iprp))
    properties = b"".join(_property(name, content) for name, content in _boxes(boxes[b"ipco"]))
    ipma = boxes[b"ipma"]
    index_size = 2 if ipma[3] & 1 else 1
    entries = []
    position = 8
    while position < len(ipma):
        item, count = struct.unpack_from(">HB", ipma, position)
        end = position + 3 + count * index_size
        if item in items:
            entries.append(ipma[position:end])
        position = end
    associations = ipma[:4] + struct.pack(">I", len(entries)) + b"".join(entries)
    return _box(b"iprp", _box(b"ipco", properties) + _box(b"ipma", associations))


def _property(name: bytes, content: bytes) -> bytes:
    if name == b"colr" and content.startswith((b"prof", b"rICC")):
        return _box(name, content[:4] + strip_profile(content[4:]))
    # Items name their properties by place, so one that goes leaves an empty box.
    return _box(name, content) if name in _PICTURE_PROPERTIES else _box(b"free", b"")


def _item_locations(contents: dict[int, bytes], offset: int) -> bytes:
    entries = []
    for item, content in contents.items():
        entries.append(struct.pack(">HHHII", item, 0, 1, offset, len(content)))
        offset += len(content)
    four_byte_numbers = b"\x44\x00"
    return _box(b"iloc", _VERSION_0 + four_byte_numbers + struct.pack(">H", len(entries)) + b"".join(entries))
