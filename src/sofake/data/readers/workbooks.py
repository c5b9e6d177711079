"""The rows of an Excel workbook, as the text that a CSV file of it would hold."""

import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sofake.core.errors import SofakeError, first_line

SheetRow = list[str]

_MAX_UNPACKED_BYTES = 1 << 30
# openpyxl fills in every cell and row before a formatted one, so a small file can stand for billions of blanks.
_MAX_BLANKS = 5_000_000
_BLANKS_PER_VALUE = 50


def workbook_rows(path: Path, has_table: Callable[[Sequence[SheetRow]], bool]) -> list[SheetRow]:
    """The rows of the one sheet that `has_table`, or else of the first sheet. A formula gives its stored value."""
    try:
        sheets = dict(_sheets(path))
    except (SofakeError, MemoryError):
        raise
    except Exception as error:  # a workbook is a zip of XML files, and each layer has its own errors
        raise SofakeError(
            f"{path} is not an Excel workbook that can be read: {first_line(error)}. Save it as CSV."
        ) from error
    titles = [title for title, rows in sheets.items() if has_table(rows)]
    if len(titles) > 1:
        raise SofakeError(
            f"{path} has a table on each of the sheets {', '.join(map(repr, titles))}. "
            "Put all the rows on one sheet, or hide the sheets that are not meant."
        )
    return sheets[titles[0]] if titles else next(iter(sheets.values()), [])


def _sheets(path: Path) -> Iterator[tuple[str, list[SheetRow]]]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # they are about styles
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > _MAX_UNPACKED_BYTES:
            raise SofakeError(f"{path} is over the limit of 1 GiB when unpacked. Save it as Parquet.")
        blanks_left = _MAX_BLANKS
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # some programs state them wrongly
            rows: list[SheetRow] = []
            for number, cells in enumerate(sheet.iter_rows(values_only=True)):
                blanks = cells.count(None)
                blanks_left += _BLANKS_PER_VALUE * (len(cells) - blanks) - max(blanks, 1)
                if blanks_left < 0:
                    raise SofakeError(
                        f"{path} has cells far outside its table, on the sheet {sheet.title!r}. They may hold only "
                        "formatting. Delete the unused rows and columns, or save the table as CSV."
                    )
                if blanks < len(cells):
                    rows += [[]] * (number - len(rows))  # errors name rows by their number
                    rows.append(list(map(_text, cells)))
            yield sheet.title, rows


def _text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
