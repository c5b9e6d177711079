"""The list of inputs, on disk: each checked once, then given its split and its shard."""

import contextlib
import itertools
import json
import math
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from sofake.core.errors import BadInput, Damaged, SofakeError
from sofake.core.files import write_file
from sofake.core.hashing import digest
from sofake.core.images import encode, open_image, read_bytes, shrink
from sofake.core.records import Drop, DropReason
from sofake.data.duplicates import NearDuplicates, perceptual_hash
from sofake.data.photos import Photo, PhotoDetails, folder_photos, read_photos
from sofake.data.splits import split_sizes
from sofake.forge.quality import is_blank
from sofake.forge.recipe import BuildRecipe

PHOTOGRAPH = -1
_TABLES = """
create table if not exists items (
    position integer primary key, origin integer, key text, name text, path text, facts text, hash integer,
    "group" text, rank text, stratum text, split text, shard text
);
create table if not exists drops (position integer primary key, name, reason, detail, image);
create index if not exists by_rank on items (stratum, rank);
create index if not exists by_split on items (split, origin, rank);
create index if not exists by_shard on items (shard);
"""


@dataclass(frozen=True, eq=False)
class IndexedImage:
    """A usable input: a photograph, or an image imported for the generator numbered `origin`."""

    origin: int
    key: str
    name: str
    path: Path
    group: str
    details: PhotoDetails

    def open(self) -> Image.Image:
        return shrink(open_image(self.path), 4096)


@dataclass(frozen=True)
class Index:
    folder: Path

    def fill(self, recipe: BuildRecipe) -> None:
        """Read every input, going on after the last one stored, then deal them into shards."""
        with self._connect() as db, contextlib.closing(NearDuplicates()) as seen:
            db.executescript(_TABLES)
            if db.execute("pragma user_version").fetchone()[0]:
                return
            for value, name in db.execute("select hash, name from items"):
                seen.add(value, name)
            stored = sum(db.execute(f"select count(*) from {table}").fetchone()[0] for table in ("items", "drops"))
            inputs = itertools.islice(enumerate(_inputs(recipe)), stored, None)
            for position, (origin, photo) in tqdm(inputs, desc="Reading inputs", unit="image", initial=stored):
                if drop := self._add(db, seen, recipe, position, origin, photo):
                    row = (position, drop.name, drop.reason, drop.detail, drop.image)
                    db.execute("insert into drops (position, name, reason, detail, image) values (?, ?, ?, ?, ?)", row)
                if position % 256 == 255:
                    db.commit()
            if not db.execute("select 1 from items where origin = ?", (PHOTOGRAPH,)).fetchone():
                cause = db.execute("select name, detail from drops").fetchone()
                why = " The first, {}: {}.".format(*cause) if cause else ""
                raise SofakeError(f"The sources hold no usable photograph.{why} Check their paths.")
            _assign_shards(db, recipe)
            db.execute("pragma user_version = 1")

    def shards(self) -> list[str]:
        with self._connect() as db:
            return [name for (name,) in db.execute("select distinct shard from items order by shard")]

    def photographs(self) -> int:
        with self._connect() as db:
            return int(db.execute("select count(*) from items where origin = ?", (PHOTOGRAPH,)).fetchone()[0])

    def items(self, shard: str) -> list[IndexedImage]:
        query = 'select origin, key, name, path, "group", facts from items where shard = ? order by rank, key'
        with self._connect() as db:
            return [
                IndexedImage(origin, key, name, Path(json.loads(path)), group, PhotoDetails.model_validate_json(facts))
                for origin, key, name, path, group, facts in db.execute(query, (shard,))
            ]

    def drops(self) -> Iterator[Drop]:
        with self._connect() as db:
            for name, reason, detail, image in db.execute("select name, reason, detail, image from drops"):
                yield Drop(name, DropReason(reason), detail, image)

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.folder / "index.sqlite", timeout=60)) as db, db:
                yield db
        except sqlite3.OperationalError as error:
            raise SofakeError(
                f"Cannot use the index in {self.folder}: {error}. Free some space and run again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise Damaged(self.folder / "index.sqlite", error, "Delete it and run again.") from error

    def _add(
        self,
        db: sqlite3.Connection,
        seen: NearDuplicates,
        recipe: BuildRecipe,
        position: int,
        origin: int,
        photo: Photo,
    ) -> Drop | None:
        """Store a usable input, or say why it is not one."""

        def drop(reason: DropReason, detail: str) -> Drop:
            return Drop(photo.name, reason, detail, encode(shrink(image, 256), "JPEG"))

        try:
            if isinstance(photo.content, BadInput):
                raise photo.content
            data = read_bytes(photo.content)
            image = open_image(data)
        except BadInput as error:
            return Drop(photo.name, DropReason.UNREADABLE, str(error))
        if min(image.size) < recipe.quality.min_side:
            return drop(DropReason.TOO_SMALL, f"a side is under min_side, {recipe.quality.min_side} px")
        if is_blank(image):
            return drop(DropReason.BLANK, "one flat colour")
        value = perceptual_hash(image)
        if twin := next(seen.matches(value), None):
            return drop(DropReason.NEAR_DUPLICATE, f"looks the same as {twin}")
        seen.add(value, photo.name)
        key, path = digest(data), photo.content
        if isinstance(path, bytes):  # an archive or a stream cannot be read out of order
            path = (self.folder / "inputs" / key[:2] / key).absolute()
            write_file(path, data)
        group = digest("group", photo.details.group or key)
        rank, stratum = digest(recipe.seed, group), photo.details.generator or ""
        row = (position, origin, key, photo.name, json.dumps(str(path)), photo.details.model_dump_json(), value)
        db.execute("insert into items values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, null, null)", (*row, group, rank, stratum))
        return None


def _inputs(recipe: BuildRecipe) -> Iterator[tuple[int, Photo]]:
    """The sources in turn, so that a limit draws on all of them; then the imported images."""
    turns = itertools.chain.from_iterable(itertools.zip_longest(*map(read_photos, recipe.sources)))
    photographs = 0
    for photo in itertools.islice(filter(None, turns), recipe.limit):
        photographs += 1
        yield PHOTOGRAPH, photo
    for origin, maker in enumerate(recipe.generators):
        if maker.backend != "folder":
            continue
        wanted = None
        if maker.weight or recipe.limit:
            share = (maker.weight or 1) / sum(other.weight or 1 for other in recipe.generators)
            wanted = math.ceil(photographs * recipe.rows.full_synthetic * share)
        for photo in itertools.islice(folder_photos(Path(maker.path or "")), wanted):
            subfolder, nested, _ = photo.name.partition("/")
            details = PhotoDetails(generator=subfolder if nested else maker.name, license=maker.license)
            yield origin, Photo(photo.name, photo.content, details)


def _assign_shards(db: sqlite3.Connection, recipe: BuildRecipe) -> None:
    """Split by group, in exact shares within each generator, then spread each split evenly over its shards."""
    for stratum, groups in db.execute("select stratum, count(distinct rank) from items group by stratum").fetchall():
        start = 0
        for split, size in split_sizes(groups, recipe.splits).items():
            db.execute(
                "update items set split = ? where stratum = ? and rank in "
                "(select distinct rank from items where stratum = ? order by rank limit ? offset ?)",
                (split, stratum, stratum, size, start),
            )
            start += size
    for split, count in db.execute("select split, count(*) from items group by split").fetchall():
        db.execute(
            "update items set shard = printf('%s-%05d', split, (dealt.turn - 1) % ?) from (select position as id, "
            "row_number() over (order by origin, rank, key) as turn from items where split = ?) as dealt "
            "where position = dealt.id",
            (math.ceil(count / recipe.shard_size), split),
        )
