"""Which results are published: none on a model's own training rows, and none on a user's own folder."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sofake.benchmark.leaderboard import Leaderboard, conditions_of, entrant, rank
from sofake.core.errors import Damaged
from sofake.core.files import MARKER
from sofake.core.hashing import digest
from sofake.core.secrets import without_secrets
from sofake.metrics.scores import METRIC_VERSION
from sofake.models.checkpoints import HEAD_FOLDER
from sofake.storage.models import ModelRecord, TrainingData
from sofake.storage.results import Result, ResultSummary, read_scores

# Results under this version were stored without a look at the rows that their model was trained on.
_UNCHECKED_METRIC_VERSION = 1


def held_out_scores(model: Path) -> list[ResultSummary]:
    """The results in a model's folder that its card shows."""
    trained_on = _training_splits(model)
    return [result for result in read_scores(model) if not _is_on_training_rows(result, trained_on)]


def clean_result(result: ResultSummary) -> dict[str, Any]:
    """Its values without secrets. Slices are named by the rows' texts, and a category may well be called `key`."""
    values = result.model_dump()
    slices = {
        column: {without_secrets(name): scores for name, scores in by_name.items()}
        for column, by_name in values["slices"].items()
    }
    return {**without_secrets(values), "slices": slices}


def workspace_results(workspace: Path) -> list[Result]:
    """The results on built or pulled configs, the oldest first."""
    paths = sorted(workspace.glob(f"runs/results/*/{Result.file_name}"), key=lambda path: path.stat().st_mtime)
    return [result for result in map(Result.read, paths) if result.dataset.origin]


def leaderboard_tables(results: Sequence[Result], workspace: Path) -> dict[str, Leaderboard]:
    """By the name of its file, a table for each set of results that can be ranked together: each model's latest."""
    splits_by_model = {record.parent.name: _training_splits(record.parent) for record in workspace.glob(f"*/{MARKER}")}
    # Any other detector may be a panel that holds the workspace's models.
    every_split = [split for splits in splits_by_model.values() for split in splits]
    latest: dict[str, Result] = {}
    for result in sorted(results, key=lambda result: result.metric_version):
        if not _is_on_training_rows(result, splits_by_model.get(_short_name(result.model.name), every_split)):
            cleaned = Result.model_validate(clean_result(result))
            latest[digest(entrant(cleaned), result.dataset.hash, dict(result.protocol))] = cleaned
    comparable = defaultdict(list)
    for result in latest.values():
        comparable[digest(conditions_of(result))[:8]].append(result)
    return {name: _table(entries) for name, entries in sorted(comparable.items())}


def other_metric_version(result: ResultSummary) -> str | None:
    """What to say beside a result that today's metrics did not score."""
    if result.metric_version == METRIC_VERSION:
        return None
    return (
        f"Scored under metric version {result.metric_version}. "
        f"These scores cannot be compared with those under version {METRIC_VERSION}."
    )


def _table(results: list[Result]) -> Leaderboard:
    board = rank(results)
    warning = other_metric_version(results[0])
    return board.model_copy(update={"verdict": f"{warning} {board.verdict}"}) if warning else board


def _is_on_training_rows(result: ResultSummary, trained_on: Sequence[TrainingData]) -> bool:
    if result.is_on_training_rows or result.metric_version != _UNCHECKED_METRIC_VERSION:
        return result.is_on_training_rows
    scored = (_short_name(result.dataset.name), result.dataset.config, result.dataset.split)
    return any(scored == (_short_name(data.dataset), data.config, data.split) for data in trained_on)


def _training_splits(model: Path) -> list[TrainingData]:
    """Those of the model in this folder, and of the head inside it. Any other folder has none."""
    splits = []
    for folder in (model, model / HEAD_FOLDER):
        with contextlib.suppress(Damaged):
            if data := ModelRecord.read(folder / MARKER).trained_on:
                splits += data.datasets or [data]
    return splits


def _short_name(name: str) -> str:
    """A repository on the Hub and its folder in the workspace are the same thing."""
    return name.rsplit("/", 1)[-1]
