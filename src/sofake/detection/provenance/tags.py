"""Unsigned marks: IPTC's source type, China's AIGC label, and the tags that generators write. Anyone can add one."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.sax import ContentHandler, SAXException
from xml.sax.xmlreader import AttributesImpl

import defusedxml.sax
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
# A parser's time and memory go by the elements, attributes and values in a text, and each needs one of these signs.
# A compressed tag can hold millions in a few kilobytes. Its length is no guide: an editing history may be very long.
_STRUCTURE_SIGNS = "<=&[{,\\"
_MOST_SIGNS = 1_000_000
_XMP = "XML:com.adobe.xmp"
_EXIF_TAGS = (ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.Base.Artist, ExifTags.Base.ImageDescription)
_XMP_FIELDS = ("DigitalSourceType", "AIGC", "AISystemUsed", "CreatorTool")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_AIGC_LABELS = {"1": "generated", "2": "possibly generated", "3": "suspected to be generated"}
_PNG_TEXT_CHUNKS = (b"tEXt", b"iTXt", b"zTXt", b"eXIf")


class TagClaims(NamedTuple):
    claims: list[OriginClaim]
    too_large: list[str]
    """The names of the tags that were passed over."""


def read_tags(image: Image.Image, data: bytes | None) -> TagClaims:
    """The claims in an opened image's metadata. `data` is its file. Damaged tags are passed over."""
    if image.format == "PNG" and (data is None or _text_follows_pixels(data)):
        image.load()
    tags = {name: value for name, value in image.info.items() if isinstance(name, str) and isinstance(value, str)}
    tags |= _exif(image)
    if isinstance(packet := image.info.get("xmp"), bytes):
        tags[_XMP] = packet.decode(errors="surrogateescape")  # the parser gets the same bytes back
    too_large = [name for name, text in tags.items() if sum(map(text.count, _STRUCTURE_SIGNS)) > _MOST_SIGNS]
    for name in too_large:
        del tags[name]
    tags |= _xmp(tags.pop(_XMP, ""))
    readers = (_iptc, _aigc, _generation_settings, _comfyui, _exif_signatures)
    return TagClaims([claim for reader in readers for claim in reader(tags)], too_large)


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


def _xmp(packet: str) -> dict[str, str]:
    fields = _XmpFields()
    try:
        defusedxml.sax.parseString(packet.encode(errors="surrogateescape").strip(b"\0 \r\n"), fields)
    except (SAXException, ValueError, LookupError):
        return {}
    return fields.found


class _XmpFields(ContentHandler):
    """Takes the first value of each field that we read, as an attribute or as an element. It builds no tree."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, str] = {}
        self._element: str | None = None
        self._text: list[str] = []
        self._resource = ""

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        attributes = {key: value for key, value in attrs.items() if not key.startswith("xmlns")}
        for key, value in attributes.items():
            if _local_name(key) in _XMP_FIELDS:
                self.found.setdefault(f"xmp:{_local_name(key)}", value)
        if self._element is None and _local_name(name) in _XMP_FIELDS:
            # Without text, the value is in an attribute such as rdf:resource.
            self._element, self._text, self._resource = name, [], next(iter(attributes.values()), "")

    def characters(self, content: str) -> None:
        if self._element:
            self._text.append(content)

    def endElement(self, name: str) -> None:
        if name == self._element:
            self.found.setdefault(f"xmp:{_local_name(name)}", "".join(self._text).strip() or self._resource)
            self._element = None


def _local_name(qualified: str) -> str:
    return qualified.rpartition(":")[2]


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
