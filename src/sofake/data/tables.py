"""The one reader of manifests and prediction files: CSV, TSV, JSON, JSON Lines and Parquet, however they were saved."""

import codecs
import csv
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from sofake.core.errors import SofakeError, first_line
from sofake.core.text import some

Record = dict[str, Any]

MAX_JSON_BYTES = 1 << 30
_TITLE_LINES = 30
_NOTHING = {"", "null", "none", "nan", "n/a", "#n/a", "na"}


def column_name(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def read_table(path: Path, keys: Collection[str]) -> Iterator[Record]:
    """The rows of a file, with lower-case column names and None for empty cells. Its kind is told by its content.

    The header is the first line that names one of `keys`.
    """
    try:
        with path.open("rb") as file:
            head = file.read(4096)
        rows = _parquet(path) if head.startswith(b"PAR1") else _text(path, _encoding(path, head), keys)
        for number, row in enumerate(rows, start=1):
            if not isinstance(row, dict):
                raise SofakeError(f"{path}: row {number} is not an object with named fields.")
            record = {column_name(name): _cell(value) for name, value in row.items()}
            if any(value is not None for value in record.values()):
                yield record
    except OSError as error:
        raise SofakeError(f"Cannot read {path}: {error.strerror or first_line(error)}. Check the path.") from error
    except (csv.Error, ValueError, RecursionError) as error:
        raise SofakeError(f"{path} is damaged: {first_line(error)}. Export it again.") from error


def read_number(value: object) -> float:
    """A number as a spreadsheet may have written it: with a decimal comma, or as a percentage."""
    text = "".join(str(value).split()).replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise SofakeError(f"{value!r} is not a number. Write it plainly, with no thousands separator.") from None


def _cell(value: object) -> object:
    if isinstance(value, str):
        return None if value.strip().lower() in _NOTHING else value.strip()
    return None if value != value else value  # NaN


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile(path).iter_batches(batch_size=64):
        yield from batch.to_pylist()


def _encoding(path: Path, head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head[:2]:
        return "utf-16-le" if head[0] else "utf-16-be"
    try:
        with path.open(encoding="utf-8") as file:
            while file.read(1 << 20):
                pass
    except UnicodeDecodeError:
        return "cp1252"  # what Excel writes on Windows
    return "utf-8-sig"


def _text(path: Path, encoding: str, keys: Collection[str]) -> Iterator[object]:
    with path.open(encoding=encoding, newline="") as file:
        start = file.read(4096).lstrip()
        file.seek(0)
        if not start:
            raise SofakeError(f"{path} is empty.")
        yield from _json(path, file, keys) if re.match(r"\{|\[\s*[{\]]", start) else _delimited(path, file, keys)


def _json(path: Path, file: TextIO, keys: Collection[str]) -> Iterator[object]:
    lines = ((number, line) for number, line in enumerate(file, start=1) if line.strip())
    if _is_row(next(lines)[1], keys):
        file.seek(0)
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    yield json.loads(line)
            except ValueError as error:
                raise SofakeError(f"{path}: line {number} is not JSON. Mend or remove that line.") from error
        return
    if path.stat().st_size > MAX_JSON_BYTES:
        raise SofakeError(f"{path} is over the limit of 1 GiB for one JSON document. Write it as JSON Lines.")
    file.seek(0)
    try:
        document = json.load(file)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise SofakeError(f"{path}: the first row has none of the fields {', '.join(keys)}. Add one.") from error
        raise
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        document = lists[0] if len(lists) == 1 and not _has_key(document, keys) else [document]
    yield from document


def _has_key(names: Iterable[object], keys: Collection[str]) -> bool:
    return any(column_name(name) in keys for name in names)


def _is_row(line: str, keys: Collection[str]) -> bool:
    try:
        value = json.loads(line)
    except ValueError:
        return False
    return isinstance(value, dict) and _has_key(value, keys)


def _delimited(path: Path, file: TextIO, keys: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    head = list(itertools.islice(file, _TITLE_LINES))
    headers = [
        (cells, number, delimiter)
        for number, line in enumerate(head)
        for delimiter in ",;\t|"
        if _has_key(cells := next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), keys)
    ]
    if not headers:
        raise SofakeError(
            f"{path} has no header that names any of: {', '.join(keys)}. It starts with {head[0].strip()[:80]!r}. "
            "Add or rename a column."
        )
    # A title of one word, such as "Image", must not pass for the header below it.
    header, skipped, delimiter = next((found for found in headers if sum(map(bool, found[0])) > 1), headers[0])
    names = [column_name(name) for name in header]
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise SofakeError(f"{path} has more than one column named '{min(repeated)}'. Rename or remove one.")
    lines = itertools.chain(head[skipped + 1 :], file)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in reader:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise SofakeError(
                f"{path}: line {reader.line_num + skipped + 1} has more cells than the header. "
                f"Put quotes around any value that holds {delimiter!r}."
            )
        if cells != header:  # files joined end to end repeat it
            yield {name: cell for name, cell in itertools.zip_longest(names, cells) if name}


def beside(table: Path, name: str) -> Path:
    """The file that a table names, relative to the table and written with either kind of slash."""
    return table.resolve().parent / Path(name.replace("\\", "/")).expanduser()


def refuse_repeats(path: Path, ids: Iterable[tuple[str | None, str]]) -> None:
    """Refuse a table in which an id stands twice in one split."""
    seen, repeated = set(), []
    for key in ids:
        if key in seen:
            repeated.append(key[1])
        seen.add(key)
    if repeated:
        raise SofakeError(f"{path} repeats {some(repeated, 'id')}. Give each image one row.")
