"""A hash of a dataset's file that reads little of it, so that sampling a huge dataset stays quick.

Only compressed pictures are skimmed: a change to their pixels changes their size, or shifts the bytes that follow.
A label can change and leave a Parquet file's size and footer as they were, so the other columns are read whole.
"""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

_COMPRESSED_IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|....ftyp", re.DOTALL)
_PARQUET = b"PAR1"
_WINDOWS, _WINDOW_BYTES = 5, 4096
_LEAST_PICTURE_BYTES = 16384
"""A column with less than this for each row may hold labels, text or masks."""
_BLOCK_BYTES = 1 << 20


class _Span(NamedTuple):
    start: int
    length: int


def quick_digest(path: Path) -> str:
    """A hash of the file's size and of all its bytes, but of only a few in a compressed picture."""
    size = path.stat().st_size
    state = hashlib.sha256(size.to_bytes(8, "big"))
    with path.open("rb") as file:
        for span in _telling_spans(file, size):
            file.seek(span.start)
            for done in range(0, span.length, _BLOCK_BYTES):
                state.update(file.read(min(_BLOCK_BYTES, span.length - done)))
    return state.hexdigest()[:20]


def _telling_spans(file: BinaryIO, size: int) -> list[_Span]:
    whole, start = _Span(0, size), file.read(12)
    if _COMPRESSED_IMAGE.match(start):
        return _windows(whole)
    if start.startswith(_PARQUET):
        try:
            return list(_parquet_spans(pq.read_metadata(file), size))
        except (pa.ArrowException, OSError):  # it is damaged, which its reader reports
            return [whole]
    return [whole]


def _parquet_spans(footer: pq.FileMetaData, size: int) -> Iterator[_Span]:
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            start = column.dictionary_page_offset or column.data_page_offset
            span = _Span(start, min(column.total_compressed_size, size - start))
            holds_pictures = span.length >= _LEAST_PICTURE_BYTES * group.num_rows
            yield from _windows(span) if holds_pictures else [span]
    footer_bytes = footer.serialized_size + 8  # it is followed by its length and `PAR1`
    yield _Span(size - footer_bytes, footer_bytes)


def _windows(span: _Span) -> list[_Span]:
    """Its first and last bytes, and some evenly spaced between."""
    if span.length <= _WINDOWS * _WINDOW_BYTES:
        return [span]
    last = span.length - _WINDOW_BYTES
    return [_Span(span.start + last * number // (_WINDOWS - 1), _WINDOW_BYTES) for number in range(_WINDOWS)]
