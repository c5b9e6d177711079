"""Where photographs come from. Each source is a stream of `Photo`."""

import functools
import itertools
import json
import math
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError, first_line
from sofake.core.files import file_stamp, read_json
from sofake.core.folders import image_files, is_clutter, printable, shareable_name
from sofake.core.hashing import digest
from sofake.data.layout import Mappings
from sofake.data.remote import list_repository
from sofake.data.tables import Record, beside, column_name, read_table
from sofake.forge.recipe import PhotoSource

_FACTS = {
    "caption": ("caption", "text"),
    "category": ("category",),
    "license": ("license", "licence"),
    "group": ("group", "post_id"),
    "platform": ("platform",),
    "community": ("community",),
    "url": ("url",),
}


@dataclass(frozen=True)
class Photo:
    name: str
    content: Path | bytes
    facts: dict[str, Any] = field(default_factory=dict)


def read_photos(source: PhotoSource) -> Iterator[Photo]:
    name = source.name or (source.path if source.kind == "hub" else Path(source.path).resolve().name)
    for photo in _READERS[source.kind](source):
        defaults = {"source": photo.facts.get("platform", name), "license": source.license}
        yield Photo(photo.name, photo.content, defaults | photo.facts)


def source_version(source: PhotoSource) -> str:
    """Changes when the source's files do."""
    if source.kind == "hub" and not Path(source.path).exists():
        return list_repository(source.path, source.revision)[0]
    if source.kind == "manifest":
        files = (file_stamp(photo.content) for photo in _manifest(source) if isinstance(photo.content, Path))
        return functools.reduce(digest, files, digest(file_stamp(Path(source.path))))
    paths = [Path(name) for name in (source.path, source.annotations, source.captions) if name]
    return digest([folder_version(path) if path.is_dir() else file_stamp(path) for path in paths])


def folder_version(folder: Path) -> str:
    stamps = ((printable(path.relative_to(folder)), file_stamp(path)) for path in image_files(folder))
    return functools.reduce(digest, stamps, "")


def folder_photos(folder: Path) -> Iterator[Photo]:
    return (Photo(printable(path.relative_to(folder)), path.absolute()) for path in image_files(folder))


def _facts(record: Record, source: PhotoSource) -> dict[str, Any]:
    record = {column_name(name): value for name, value in record.items()}
    facts = {}
    for fact, names in _FACTS.items():
        values = (record.get(column_name(name)) for name in (source.columns.get(fact, ""), *names))
        if (value := next((value for value in values if value not in (None, "", [])), None)) is not None:
            facts[fact] = str(value[0] if isinstance(value, list) else value)
    return facts


def _manifest(source: PhotoSource) -> Iterator[Photo]:
    path = Path(source.path)
    names = Mappings({name: column for name, column in source.columns.items() if name == "image"}).names("image")
    for number, record in enumerate(read_table(path, names), start=1):
        if (name := next((record[name] for name in names if record.get(name)), None)) is None:
            yield Photo(f"row {number} of {path.name}", b"")
        else:
            yield Photo(shareable_name(str(name)), beside(path, str(name)), _facts(record, source))


def _webdataset(source: PhotoSource) -> Iterator[Photo]:
    path = Path(source.path)
    for shard in sorted(path.rglob("*.tar")) if path.is_dir() else [path]:
        try:
            with tarfile.open(shard, "r|*") as archive:
                files = (member for member in archive if member.isfile() and not Path(member.name).name.startswith("."))
                for key, members in itertools.groupby(files, key=lambda member: _sample_key(member.name)):
                    read = {member.name: stream.read() for member in members if (stream := archive.extractfile(member))}
                    record = json.loads(read.get(f"{key}.json", "{}"))
                    record.setdefault("text", read.get(f"{key}.txt", b"").decode(errors="replace").strip())
                    images = (data for name, data in read.items() if not is_clutter(Path(name).name))
                    yield Photo(f"{shard.name}/{key}", max(images, key=len, default=b""), _facts(record, source))
        except (tarfile.TarError, EOFError, ValueError):  # the index reports it as one unreadable input
            yield Photo(f"the rest of {shard.name}", b"damaged")


def _sample_key(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.split(".")[0]


def _hub(source: PhotoSource) -> Iterator[Photo]:
    import datasets

    column = source.columns.get("image", "image")
    try:
        rows = datasets.load_dataset(
            source.path, source.config, split=source.split, revision=source.revision, streaming=True
        )
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise SofakeError(f"Cannot load {source.path}: {first_line(error)}") from error
    if column not in (rows.column_names or [column]):
        raise SofakeError(
            f"{source.path} has no column '{column}'. Its columns are: {', '.join(rows.column_names)}. "
            "Name the right one under `columns: {image: NAME}`."
        )
    for number, record in enumerate(rows.cast_column(column, datasets.Image(decode=False))):
        image = record[column] or {}
        if not image.get("bytes") and image.get("path"):
            with datasets.utils.file_utils.xopen(image["path"], "rb") as file:
                image["bytes"] = file.read()
        yield Photo(f"{source.split}/{number}", image.get("bytes") or b"", _facts(record, source))


def _coco(source: PhotoSource) -> Iterator[Photo]:
    instances = read_json(Path(source.annotations or ""))
    try:
        captions = read_json(Path(source.captions))["annotations"] if source.captions else []
        caption_of = {entry["image_id"]: entry["caption"].strip() for entry in reversed(captions)}
        names = {category["id"]: category["name"] for category in instances["categories"]}
        licenses = {entry["id"]: entry["name"] for entry in instances.get("licenses", [])}
        objects = defaultdict(list)
        for entry in instances["annotations"]:
            if isinstance(entry["segmentation"], list):  # crowds come run-length encoded, and are no single object
                polygons = [[_coordinate(value) for value in polygon] for polygon in entry["segmentation"]]
                objects[entry["image_id"]].append({"name": names[entry["category_id"]], "polygons": polygons})
        for image in instances["images"]:
            facts = {
                "objects": objects[image["id"]],
                "frame": [image["width"], image["height"]],
                "caption": caption_of.get(image["id"]),
                "license": licenses.get(image.get("license")),
                "url": image.get("flickr_url"),
            }
            path = (Path(source.path) / image["file_name"]).absolute()
            yield Photo(image["file_name"], path, {name: value for name, value in facts.items() if value})
    except KeyError as error:
        raise SofakeError(f"{source.annotations} is not a COCO instances file: it lacks {error}.") from error
    except (TypeError, ValueError) as error:
        raise SofakeError(f"{source.annotations} is not a COCO instances file: {error}. Export it again.") from error


def _coordinate(value: Any) -> float:
    if not math.isfinite(float(value)):
        raise ValueError(f"an outline has the coordinate {value}")
    return float(value)


_READERS: dict[str, Callable[[PhotoSource], Iterator[Photo]]] = {
    "folder": lambda source: folder_photos(Path(source.path)),
    "manifest": _manifest,
    "webdataset": _webdataset,
    "hub": _hub,
    "coco": _coco,
}
