"""Ranking results, and writing the tables."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sofake.benchmark import tables
from sofake.benchmark.leaderboard import as_csv, as_html, as_markdown, rank, without_training_rows
from sofake.core.errors import SofakeError, check_choice
from sofake.core.files import PathLike, write_file
from sofake.storage.results import Result


def leaderboard(
    results: Iterable[PathLike], *, out: PathLike = ".", by: str | None = None, table: str | None = None
) -> dict[str, Any]:
    """Rank results on the same data, and write `runs/leaderboard.html`, `.md`, `.csv` and `.tex`.

    Args:
        results: `result.json` files, or their folders. A folder whose run has not finished is skipped, with a note.
            So is a result on rows that its model was trained on.
        out: the workspace.
        by: the score to rank by, and to fill the table with; by default balanced accuracy.
        table: `generator`, `source` or `robustness`, to write `runs/leaderboard-<table>.md`, `.csv` and `.tex` too.

    Returns:
        The ranked `rows` with their scores and p-values, the `verdict` in words, `warnings`, `notes`, the `table` if
        one was asked for, and the `files` written.
    """
    check_choice(table, tables.TABLES)
    finished, skipped = _read_results(results)
    finished, left_out = without_training_rows([each.checked_against(Path(out, each.model.name)) for each in finished])
    board = rank(finished, by)
    board = board.model_copy(update={"notes": [*left_out, *skipped, *board.notes]})
    if table is not None:
        board = tables.with_table(board, finished, table, by)
    texts = {
        "leaderboard.html": as_html([board]),
        "leaderboard.md": as_markdown([board]),
        "leaderboard.csv": as_csv(board),
        "leaderboard.tex": tables.table_as_latex(tables.ranking_table(board)),
    }
    if board.table:
        writers = {"md": tables.table_as_markdown, "csv": tables.table_as_csv, "tex": tables.table_as_latex}
        texts = {f"leaderboard-{table}.{suffix}": write(board.table) for suffix, write in writers.items()} | texts
    for name, text in texts.items():
        write_file(Path(out, "runs", name), text)
    return board.to_dict() | {"files": [str(Path(out, "runs", name)) for name in texts]}


def _read_results(paths: Iterable[PathLike]) -> tuple[list[Result], list[str]]:
    """The finished results, and a note for each folder that has none yet."""
    finished, notes = [], []
    for path in map(Path, paths):
        if path.is_dir() and not (path / Result.file_name).exists():
            notes.append(f"Skipped {path}: it is unfinished, with no result.json. Run its command again to finish it.")
        else:
            finished.append(Result.read(path))
    if not finished:
        advice = "Name at least one finished result. `sofake eval` writes each to a folder in runs/results."
        raise SofakeError(" ".join([*notes[:1], advice]))
    return finished, notes
