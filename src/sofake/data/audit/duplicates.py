"""Blank images, and near-duplicate ones, which are found by perceptual hash in an index on disk."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageStat

from sofake.storage.temporary_database import TemporaryDatabase

_MOST_DIFFERING_BITS = 4
_LEAST_CONTRAST = 1.0  # a standard deviation, in grey levels
# Two hashes that close differ by at most one bit in one of the first two bands, or else not at all in the third.
# So only those are compared, and the bands are wide enough that few meet by chance.
_BANDS = ((range(23), True), (range(23, 46), True), (range(46, 63), False))
_BAND_MASKS = [sum(1 << bit for bit in bits) for bits, _ in _BANDS]
_BAND_FLIPS = [[0, *(1 << bit for bit in bits if one_may_differ)] for bits, one_may_differ in _BANDS]


def perceptual_hash(image: Image.Image) -> int:
    """The image's pHash, without the first of its 64 bits: that one is always set, and too large for SQLite."""
    import imagehash

    return int(str(imagehash.phash(image)), 16) % 2**63


def hash_unless_flat(image: Image.Image) -> int | None:
    """None for an image of one tone. All of those have much the same hash, and are no copies of each other."""
    thumbnail = image.convert("L").resize((32, 32), Image.Resampling.LANCZOS)  # as the hash sees it
    return perceptual_hash(thumbnail) if ImageStat.Stat(thumbnail).stddev[0] >= _LEAST_CONTRAST else None


def is_blank(image: Image.Image) -> bool:
    """One flat colour, which is also what a safety filter leaves."""
    return bool(np.asarray(image.resize((64, 64), Image.Resampling.BOX)).std(axis=(0, 1)).max() < 1.5)


class NearDuplicates:
    """The images seen so far, searched in a time that hardly depends on their number."""

    def __init__(self) -> None:
        self._db = TemporaryDatabase("""
            pragma cache_size = -32000;
            create table bands (band integer, hash integer, primary key (band, hash)) without rowid;
            create table names (hash integer, split text, name text, primary key (hash, split, name)) without rowid;
        """)

    def add(self, value: int, name: str, split: str = "") -> None:
        """Two names are kept for a hash in a split: enough to find another's, however many copies there are."""
        for mask in _BAND_MASKS:
            self._db.execute("insert or ignore into bands values (?, ?)", value & mask, value)
        if not self._db.number("select count(*) >= 2 from names where hash = ? and split = ?", value, split):
            self._db.execute("insert or ignore into names values (?, ?, ?)", value, split, name)

    def matches(self, value: int) -> Iterator[str]:
        """The names of images added so far that look the same."""
        near = [value & mask ^ flip for mask, flips in zip(_BAND_MASKS, _BAND_FLIPS, strict=True) for flip in flips]
        query = f"select distinct hash from bands where band in ({', '.join('?' * len(near))})"
        for (other,) in self._db.execute(query, *near):
            if (other ^ value).bit_count() <= _MOST_DIFFERING_BITS:
                yield from (name for (name,) in self._db.execute("select name from names where hash = ?", other))
