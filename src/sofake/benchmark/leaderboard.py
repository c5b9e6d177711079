"""Ranking results, with a paired test against the leader."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from sofake.core.errors import SofakeError, suggest
from sofake.core.resources import render
from sofake.core.text import spreadsheet_text
from sofake.metrics.scores import ALL_KEYS, LOWER_IS_BETTER
from sofake.storage.records import Record
from sofake.storage.results import Intervals, Result, ScoredData, Scores

_SHOWN = ("balanced_accuracy", "auroc", "iou", "box_iou", "rouge_l", "unparsed")


class Entry(Record):
    rank: int | None
    model: str
    revision: str | None
    scores: Scores
    intervals: Intervals
    p_value: float | None


class Board(Record):
    by: str
    dataset: ScoredData
    baselines: dict[str, Scores | None]
    columns: list[str]
    rows: list[Entry]


def conditions_of(result: Result) -> dict[str, object]:
    """What two results must share to be ranked together."""
    return {"data": result.dataset.hash, "protocols": dict(result.protocol), "metric versions": result.metric_version}


def entrant(result: Result) -> str:
    """The model's name, with the options that it was run with."""
    options = ", ".join(f"{name}={value}" for name, value in result.model.options.items())
    return result.model.name + (f" ({options})" if options else "")


def rank(results: Sequence[Result], by: str | None = None) -> Board:
    first = results[0]
    for result in results:
        for name, value in conditions_of(result).items():
            if value != conditions_of(first)[name]:
                raise SofakeError(
                    f"{first.model.name} and {result.model.name} were scored on different {name} "
                    f"({conditions_of(first)[name]} and {value}). Score them alike, or rank them apart."
                )
    three = all(result.scores.get("balanced_accuracy") is not None for result in results)
    by = by or ("balanced_accuracy" if three else "binary_balanced_accuracy")
    if by not in ALL_KEYS:
        raise SofakeError(f"There is no score '{by}'. {suggest(by, ALL_KEYS)}")

    def badness(result: Result) -> float:
        value = result.scores.get(by)
        return np.inf if value is None else value * (1 if by in LOWER_IS_BETTER else -1)

    ranked = sorted(results, key=badness)
    values = [result.scores.get(by) for result in ranked]
    if values[0] is None:
        raise SofakeError(f"No result has a score for '{by}'. Choose another with --by.")
    rows = [
        Entry(
            rank=None if value is None else values.index(value) + 1,
            model=entrant(result),
            revision=result.model.revision,
            scores=dict.fromkeys(ALL_KEYS) | result.scores,
            intervals=result.intervals,
            p_value=None if result is ranked[0] else _paired_p(ranked[0], result, by),
        )
        for result, value in zip(ranked, values, strict=True)
    ]
    columns = [key for key in dict.fromkeys((by, *_SHOWN)) if any(row.scores[key] is not None for row in rows)]
    return Board(by=by, dataset=first.dataset, baselines=first.baselines, columns=columns, rows=rows)


def as_html(boards: Sequence[Board]) -> str:
    return render("evaluation/pages/leaderboard.html", boards=boards)


def as_markdown(boards: Sequence[Board]) -> str:
    return render("evaluation/pages/leaderboard.md", boards=boards)


def as_csv(board: Board) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    scores = [f"{key}{end}" for key in board.columns for end in ("", "_low", "_high")]
    writer.writerow(["rank", "model", "revision", *scores, "p_value"])
    for row in board.rows:
        cells = [cell for key in board.columns for cell in (row.scores[key], *row.intervals.get(key, ("", "")))]
        writer.writerow(map(spreadsheet_text, [row.rank, row.model, row.revision, *cells, row.p_value]))
    return text.getvalue()


def _paired_p(leader: Result, other: Result, key: str) -> float | None:
    """Two-sided, from the bootstrap. Results on the same data share their resamples, so they pair up one for one."""
    if key not in leader.replicates or key not in other.replicates:
        return None
    pairs = zip(leader.replicates[key], other.replicates[key], strict=False)
    gaps = np.array([a - b for a, b in pairs if a is not None and b is not None])
    return min(2 * (min(int(np.sum(gaps <= 0)), int(np.sum(gaps >= 0))) + 1) / (len(gaps) + 1), 1.0)
