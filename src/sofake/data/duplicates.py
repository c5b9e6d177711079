"""Near-duplicate images, found by perceptual hash in an index on disk."""

import sqlite3
from collections.abc import Iterator

import numpy as np
from PIL import Image

# Hashes within 4 bits of each other agree on at least one of five bands, so only those are compared.
_NEAR = 4
_BAND_BITS = 13
_COSINES = np.cos(np.pi / 32 * np.outer(np.arange(1, 9), np.arange(32) + 0.5))


def perceptual_hash(image: Image.Image) -> int:
    """63 bits: whether each low frequency of a thumbnail is above their median."""
    grey = np.asarray(image.resize((32, 32), Image.Resampling.BOX).convert("L"), dtype=np.float64)
    spectrum = (_COSINES @ grey @ _COSINES.T).ravel()[:63]
    return sum(1 << int(bit) for bit in np.flatnonzero(spectrum > np.median(spectrum)))


class NearDuplicates:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # a temporary file, which SQLite removes
        self._db.execute("create table seen (band integer, hash integer, name text)")
        self._db.execute("create index by_band on seen (band)")

    def add(self, value: int, name: str) -> None:
        self._db.executemany("insert into seen values (?, ?, ?)", [(band, value, name) for band in _bands(value)])

    def matches(self, value: int) -> Iterator[str]:
        """The names of the images added so far that look the same."""
        query = "select distinct hash, name from seen where band in (?, ?, ?, ?, ?)"
        return (name for other, name in self._db.execute(query, _bands(value)) if (other ^ value).bit_count() <= _NEAR)

    def close(self) -> None:
        self._db.close()


def _bands(value: int) -> list[int]:
    return [index << _BAND_BITS | (value >> _BAND_BITS * index) % 2**_BAND_BITS for index in range(_NEAR + 1)]
