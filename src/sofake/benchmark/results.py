"""From outcomes to a result: scores with intervals, slices, baselines and robustness."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sofake.benchmark.outcomes import CLEAN, NO_PREDICTION, CleanOutcome, Outcome, Outcomes, Skipped
from sofake.core.errors import SofakeError
from sofake.core.hashing import digest
from sofake.core.labels import LABELS
from sofake.core.propagation import CONDITIONS
from sofake.core.version import __version__
from sofake.data.headers import guess_labels
from sofake.metrics.bootstrap import percentiles, replicates
from sofake.metrics.comparison import Comparison
from sofake.metrics.embedding import MODEL
from sofake.metrics.ranking import Array, reliability, roc
from sofake.metrics.scores import METRIC_VERSION, forgery_scores, summarise
from sofake.metrics.table import CODES, Table, tabulate
from sofake.storage.results import (
    Curves,
    Intervals,
    Protocol,
    Result,
    ScoredData,
    ScoredModel,
    Scores,
    Slice,
    SplitName,
)

_SLICE_KEYS = ("accuracy", "binary_accuracy", "balanced_accuracy", "binary_balanced_accuracy", "auroc", "iou")
_MOST_SLICES = 60
_MOST_NOTES = 20


@dataclass
class _Rows:
    """What a result needs of the outcomes beside their table, gathered in the same pass."""

    groups: list[str] = field(default_factory=list)
    headers: list[list[float]] = field(default_factory=list)
    slices: list[dict[str, str | None]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    explained_by: set[str] = field(default_factory=set)
    hash_sum: int = 0
    """A sum, so that the order of the rows does not matter."""
    model_note: str | None = None
    failures: int = 0

    def add(self, outcome: CleanOutcome) -> Comparison:
        self.groups.append(outcome.group)
        self.headers.append(outcome.headers)
        self.slices.append(outcome.slices)
        self.notes.update(outcome.comparison.notes)
        self.explained_by.update(filter(None, [outcome.explained_by]))
        self.hash_sum += int(outcome.hash, 16)
        self.model_note = self.model_note or outcome.note
        self.failures += bool(outcome.failure)
        if outcome.failure not in (None, NO_PREDICTION) and len(self.notes) < _MOST_NOTES:
            self.notes[f"rows failed: {outcome.failure}"] += 1
        return outcome.comparison


def compile_result(
    outcomes: Outcomes, model: ScoredModel, split: SplitName, protocol: Protocol, notes: Sequence[str] = ()
) -> tuple[Result, Table]:
    """The result under every condition that has outcomes, and the table of the clean rows."""
    rows = _Rows()
    table = tabulate(map(rows.add, outcomes.read(CleanOutcome)), css_model=MODEL)
    unreadable = [f"{row.skipped}: {row.cause}" for row in outcomes.read(Skipped)]
    if not len(table):
        raise SofakeError(f"No row of the dataset could be read. {' '.join(unreadable[:1])}")
    names, groups = np.unique(rows.groups, return_inverse=True)
    drawn = replicates(lambda chosen: summarise(table[chosen]), groups)
    scores, intervals = summarise(table), percentiles(drawn)
    baselines = _baselines(table, np.array(rows.headers), groups)
    dataset = ScoredData(
        **dict(split),
        hash=digest(rows.hash_sum),
        rows=len(table),
        groups=len(names),
        explained_by=sorted(rows.explained_by),
    )
    result = Result(
        model=model.model_copy(update={"note": rows.model_note}),
        dataset=dataset,
        protocol=protocol,
        sofake_version=__version__,
        metric_version=METRIC_VERSION,
        scores=scores,
        intervals=intervals,
        baselines=baselines,
        confusion=_confusion(table),
        curves=_curves(table),
        slices={name: _slices(table, groups, [row[name] for row in rows.slices]) for name in rows.slices[0]},
        robustness={name: _under(outcomes, name) for name in CONDITIONS if name != CLEAN and outcomes.has(name)},
        warnings=list(_unbeaten(scores, intervals, baselines)),
        notes=[*notes, *(f"{count} {note}." for note, count in rows.notes.items()), *unreadable[:_MOST_NOTES]],
        failed=rows.failures + len(unreadable),
        replicates={
            key: [v and round(v, 5) for v in values] for key, values in drawn.items() if scores[key] is not None
        },
    )
    return result, table


def headline(scores: Scores) -> str:
    return "binary_balanced_accuracy" if scores["balanced_accuracy"] is None else "balanced_accuracy"


def _baselines(table: Table, headers: Array, groups: Array) -> dict[str, Scores | None]:
    def scores(predicted: Any, forged: Any) -> Scores:
        guessed = table.copy()
        guessed["predicted"], guessed["forged"], guessed["has_text"] = predicted, forged, False
        # Neither draws anything, so each misses every edit.
        guessed["shared"] = guessed["found"] = guessed["marked"] = 0
        guessed["has_mask"] = guessed["has_box"] = True
        guessed["box_iou"] *= 0
        return summarise(guessed)

    labels, classes = table["true"], np.unique(table["true"])
    found = {"commonest_class": scores(np.bincount(labels).argmax(), np.mean(labels != 0)), "file_headers": None}
    if (chances := guess_labels(headers, labels, groups)) is not None:
        found["file_headers"] = scores(classes[chances.argmax(1)], chances[:, classes != 0].sum(1))
    return found


def _unbeaten(scores: Scores, intervals: Intervals, baselines: dict[str, Scores | None]) -> Iterator[str]:
    key = headline(scores)
    ours, lowest = scores[key] or 0, intervals.get(key, [1])[0]
    for name, baseline in baselines.items():
        theirs = baseline[key] if baseline else None
        if theirs is not None and min(ours, lowest) <= theirs:
            how = "does not beat" if ours <= theirs else "does not clearly beat"
            yield f"The detector {how} the baseline '{name}': {key} {ours:.3f} against {theirs:.3f}."


def _confusion(table: Table) -> dict[str, dict[str, int]]:
    named = [
        (code, name or "unparsed") for code, name in enumerate(CODES) if name in LABELS or code in table["predicted"]
    ]
    return {
        label: {name: int(np.sum((table["true"] == true) & (table["predicted"] == code))) for code, name in named}
        for true, label in enumerate(LABELS)
        if true in table["true"]
    }


def _curves(table: Table) -> Curves | None:
    if (chances := forgery_scores(table)) is None or chances[0].all() or not chances[0].any():
        return None
    false, true = roc(*chances)
    kept = np.unique(np.linspace(0, len(false) - 1, 400).astype(int))
    return Curves(
        roc=((false[kept] / false[-1]).round(4).tolist(), (true[kept] / true[-1]).round(4).tolist()),
        reliability=tuple(values.round(4).tolist() for values in reliability(*chances)),
    )


def _slice(table: Table, groups: Array) -> Slice:
    def scores(rows: Array) -> Scores:
        return {key: value for key, value in summarise(table[rows]).items() if key in _SLICE_KEYS}

    intervals = percentiles(replicates(scores, groups, 200))
    return Slice(rows=len(table), scores=scores(np.arange(len(table))), intervals=intervals)


def _slices(table: Table, groups: Array, values: list[str | None]) -> dict[str, Slice]:
    column = np.array(values, dtype=object)
    common = Counter(filter(None, values)).most_common(_MOST_SLICES)
    return {name: _slice(table[column == name], groups[column == name]) for name, _ in sorted(common)}


def _under(outcomes: Outcomes, condition: str) -> Slice:
    table = tabulate((outcome.comparison for outcome in outcomes.read(Outcome, condition)), css_model=None)
    return _slice(table, np.array([outcome.group for outcome in outcomes.read(Outcome, condition)]))
