"""Unsigned marks: IPTC's source type, China's AIGC label, and the tags that generators write. Anyone can add one."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping

from defusedxml import ElementTree
from PIL import ExifTags, Image
from sd_parsers.parsers import AUTOMATIC1111Parser, FooocusParser, InvokeAIParser, NovelAIParser

from sofake.detection.provenance.claims import OriginClaim, excerpt, source_type
from sofake.schema.labels import FULL_SYNTHETIC

Tags = Mapping[str, str]
"""A file's text fields by name: PNG text, EXIF and XMP together."""

_SETTINGS = "generation settings"
# Called directly: the package's manager remembers a JPEG's comment by the image's `id`, and so mixes files up.
_PARSERS = (FooocusParser(), AUTOMATIC1111Parser(), InvokeAIParser(), NovelAIParser())
_LONGEST_SETTINGS = 1 << 16  # their patterns take quadratic time on hostile text
_EXIF_TAGS = (ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.Base.Artist, ExifTags.Base.ImageDescription)
_XMP_FIELDS = ("DigitalSourceType", "AIGC", "AISystemUsed", "CreatorTool")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_AIGC_LABELS = {"1": "generated", "2": "possibly generated", "3": "suspected to be generated"}
_PNG_TEXT_CHUNKS = (b"tEXt", b"iTXt", b"zTXt", b"eXIf")


def read_tags(image: Image.Image, data: bytes | None) -> list[OriginClaim]:
    """The claims in an opened image's metadata. `data` is its file. Damaged tags are passed over."""
    if image.format == "PNG" and (data is None or _text_follows_pixels(data)):
        image.load()
    tags = {name: value for name, value in image.info.items() if isinstance(name, str) and isinstance(value, str)}
    tags |= _exif(image) | _xmp(image)
    readers = (_iptc, _aigc, _generation_settings, _comfyui, _exif_signatures)
    return [claim for reader in readers for claim in reader(tags)]


def _text_follows_pixels(data: bytes) -> bool:
    """Pillow reads such text only by decoding the image. This may say yes wrongly, which costs time alone."""
    pixels = data.find(b"IDAT")
    return any(data.find(chunk, pixels) >= 0 for chunk in _PNG_TEXT_CHUNKS)


def _exif(image: Image.Image) -> dict[str, str]:
    found = {}
    if image.format == "PNG" and not {"exif", "Raw profile type exif"} & image.info.keys():
        return {}  # asking would decode the image
    with contextlib.suppress(Exception):  # Pillow raises many kinds of error on damaged EXIF
        exif = image.getexif()
        found = {f"exif:{tag.name}": exif[tag].strip("\0 ") for tag in _EXIF_TAGS if isinstance(exif.get(tag), str)}
        comment = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment, "")
        found["exif:UserComment"] = comment if isinstance(comment, str) else _comment_text(comment, exif.endian)
    return found


def _comment_text(comment: bytes, endian: str | None) -> str:
    """EXIF's comment opens with eight bytes that name its encoding, though some writers leave them out."""
    if comment.startswith(b"UNICODE\0"):
        return comment[8:].decode("utf-16-le" if endian == "<" and comment[8] else "utf-16-be", errors="replace")
    return comment.removeprefix(b"ASCII").strip(b"\0").decode(errors="replace")


def _xmp(image: Image.Image) -> dict[str, str]:
    packet = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp")
    if not isinstance(packet, bytes | str):
        return {}
    try:
        root = ElementTree.fromstring((packet.encode() if isinstance(packet, str) else packet).strip(b"\0 \r\n"))
    except (ElementTree.ParseError, ValueError, LookupError):
        return {}
    found: dict[str, str] = {}
    for element in root.iter():
        for name, value in element.attrib.items():
            if _local_name(name) in _XMP_FIELDS:
                found.setdefault(f"xmp:{_local_name(name)}", value)
        key = f"xmp:{_local_name(element.tag)}"
        if _local_name(element.tag) in _XMP_FIELDS and key not in found:
            # Without text, the value is in an attribute such as rdf:resource.
            found[key] = "".join(element.itertext()).strip() or next(iter(element.attrib.values()), "")
    return found


def _local_name(qualified: str) -> str:
    return qualified.rpartition("}")[2]


def _iptc(tags: Tags) -> Iterator[OriginClaim]:
    if "xmp:DigitalSourceType" in tags:
        name, label = source_type(tags["xmp:DigitalSourceType"])
        tool = tags.get("xmp:AISystemUsed") or tags.get("xmp:CreatorTool")
        yield OriginClaim("IPTC source type", label, name, excerpt(tool))


def _aigc(tags: Tags) -> Iterator[OriginClaim]:
    """The implicit label of GB 45438-2025."""
    for name in ("xmp:AIGC", "AIGC", "exif:UserComment"):
        fields = _json_object(tags.get(name))
        if name == "exif:UserComment" and not {"AIGC", "ContentProducer", "ProduceID"} & fields.keys():
            continue  # other tools keep a "Label" in a comment too
        fields = _json_object(fields.get("AIGC")) or fields
        level = str(fields.get("Label"))
        if level in _AIGC_LABELS:
            label = FULL_SYNTHETIC if level == "1" else None
            producer = excerpt(fields.get("ContentProducer"))
            yield OriginClaim("AIGC label", label, _AIGC_LABELS[level], producer, tentative=label is None)
            return


def _generation_settings(tags: Tags) -> Iterator[OriginClaim]:
    fields = {"parameters": tags.get("exif:UserComment", ""), **tags}
    fields = {name: text[-_LONGEST_SETTINGS:] for name, text in fields.items()}
    for parser in _PARSERS:
        with contextlib.suppress(Exception):  # each raises whatever another tool's text leads it to
            settings = parser.parse(dict(fields))
            yield OriginClaim(_SETTINGS, FULL_SYNTHETIC, excerpt(settings.full_prompt, 500), parser.generator.value)
            return


def _comfyui(tags: Tags) -> Iterator[OriginClaim]:
    """ComfyUI stores its graph even where that only crops or enlarges. A node that takes a seed generates."""
    graph = tags.get("prompt") or tags.get("exif:Model", "").removeprefix("prompt:")
    for node in map(_json_object, _json_object(graph).values()):
        if "class_type" in node and {"seed", "noise_seed"} & _json_object(node.get("inputs")).keys():
            yield OriginClaim(_SETTINGS, FULL_SYNTHETIC, excerpt(node["class_type"]), "ComfyUI")
            return


def _exif_signatures(tags: Tags) -> Iterator[OriginClaim]:
    if tags.get("exif:Make") == "Ideogram AI":
        yield OriginClaim("EXIF", FULL_SYNTHETIC, tool="Ideogram")
    if _UUID.fullmatch(tags.get("exif:Artist", "")) and tags.get("exif:ImageDescription", "").startswith("Signature:"):
        yield OriginClaim("EXIF", FULL_SYNTHETIC, tool="Grok")


def _json_object(value: object) -> Mapping[str, object]:
    """An object, or JSON text that holds one. Anything else is empty."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}
