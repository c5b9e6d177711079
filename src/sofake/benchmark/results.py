"""From outcomes to a result: scores with intervals, slices, baselines and robustness."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sofake.benchmark.outcomes import CLEAN, Outcomes
from sofake.core.errors import SofakeError
from sofake.core.files import PathLike, read_json
from sofake.core.hashing import digest
from sofake.core.labels import LABELS
from sofake.core.verdicts import UNREADABLE
from sofake.core.version import FORMAT_VERSION, check_format
from sofake.data.headers import guess_labels
from sofake.metrics.bootstrap import percentiles, replicates
from sofake.metrics.comparison import Comparison
from sofake.metrics.embedding import MODEL
from sofake.metrics.ranking import Array, reliability, roc
from sofake.metrics.scores import METRIC_VERSION, forgery_scores, summarise
from sofake.metrics.table import CODES, Table, tabulate

Result = dict[str, Any]

RESULT_FILE = "result.json"
_SLICE_KEYS = ("accuracy", "binary_accuracy", "balanced_accuracy", "binary_balanced_accuracy", "auroc", "iou")
_MOST_SLICES = 60


@dataclass(frozen=True)
class Scored:
    result: Result
    table: Table


def compile_result(outcomes: Outcomes, about: Result, conditions: Sequence[str], notes: Sequence[str] = ()) -> Scored:
    """`about` holds the `model`, the `dataset` and the `protocol`."""
    groups, headers, slices = [], [], []
    counted: Counter[str] = Counter()
    authors: set[str] = set()
    content, trained, errors = 0, None, 0

    def comparisons() -> Iterator[Comparison]:
        nonlocal content, trained, errors
        for outcome in outcomes.read():
            groups.append(outcome["group"])
            headers.append(outcome["headers"])
            slices.append(outcome["slices"])
            authors.update(filter(None, [outcome["explained_by"]]))
            counted.update(outcome["comparison"]["notes"])
            content += int(outcome["hash"], 16)  # a sum, so that the order of the rows does not matter
            trained = trained or outcome["note"]
            # A reply that cannot be parsed is a wrong answer. Any other error is a failure.
            if (error := outcome["prediction"]["error"]) and error != UNREADABLE:
                errors += 1
                counted.update([f"rows failed: {error}"] if len(counted) < 20 and error != "no prediction" else [])
            yield Comparison.from_json(outcome["comparison"])

    table = tabulate(comparisons(), css_model=MODEL)
    unreadable = [f"{outcome['skipped']}: {outcome['cause']}" for outcome in outcomes.read(skipped=True)]
    if not len(table):
        raise SofakeError(f"No row of the dataset could be read. {' '.join(unreadable[:1])}")
    group_of = np.unique(groups, return_inverse=True)[1]
    drawn = replicates(lambda rows: summarise(table[rows]), group_of)
    scores, intervals = summarise(table), percentiles(drawn)
    baselines = _baselines(table, np.array(headers), group_of)
    return Scored(
        about
        | {
            "format_version": FORMAT_VERSION,
            "metric_version": METRIC_VERSION,
            "model": about["model"] | {"note": trained},
            "dataset": about["dataset"]
            | {
                "hash": digest(content),
                "rows": len(table),
                "groups": len(set(groups)),
                "explained_by": sorted(authors),
            },
            "scores": scores,
            "intervals": intervals,
            "baselines": baselines,
            "confusion": _confusion(table),
            "curves": _curves(table),
            "slices": {name: _slices(table, group_of, [row[name] for row in slices]) for name in slices[0]},
            "robustness": {name: _under(outcomes, name) for name in conditions if name != CLEAN},
            "warnings": list(_unbeaten(scores, intervals, baselines)),
            "notes": [*notes, *(f"{count} {note}." for note, count in counted.items()), *unreadable[:20]],
            "failed": errors + len(unreadable),
            "replicates": {
                key: [v and round(v, 5) for v in values] for key, values in drawn.items() if scores[key] is not None
            },
        },
        table,
    )


def read_result(path: PathLike) -> Result:
    result = read_json(Path(path, RESULT_FILE) if Path(path).is_dir() else Path(path))
    if not isinstance(result, dict) or "replicates" not in result:
        raise SofakeError(f"{path} is not a result. Give the {RESULT_FILE} that `sofake eval` or `sofake score` wrote.")
    check_format(result.get("format_version"), str(path))
    return result


def brief(result: Result) -> Result:
    """The result without the bulk that only plots and paired tests need."""
    return {key: value for key, value in result.items() if key not in ("replicates", "curves")}


def headline(scores: dict[str, Any]) -> str:
    return "binary_balanced_accuracy" if scores["balanced_accuracy"] is None else "balanced_accuracy"


def _baselines(table: Table, headers: Array, groups: Array) -> dict[str, Any]:
    def scores(predicted: Any, forged: Any) -> dict[str, Any]:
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


def _unbeaten(scores: dict[str, Any], intervals: dict[str, list[float]], baselines: dict[str, Any]) -> Iterator[str]:
    key = headline(scores)
    for name, theirs in baselines.items():
        if theirs and min(scores[key], intervals.get(key, [1])[0]) <= theirs[key]:
            how = "does not beat" if scores[key] <= theirs[key] else "does not clearly beat"
            yield f"The detector {how} the baseline '{name}': {key} {scores[key]:.3f} against {theirs[key]:.3f}."


def _confusion(table: Table) -> dict[str, dict[str, int]]:
    named = [
        (code, name or "unparsed") for code, name in enumerate(CODES) if name in LABELS or code in table["predicted"]
    ]
    return {
        label: {name: int(np.sum((table["true"] == true) & (table["predicted"] == code))) for code, name in named}
        for true, label in enumerate(LABELS)
        if true in table["true"]
    }


def _curves(table: Table) -> dict[str, Any] | None:
    if (chances := forgery_scores(table)) is None or chances[0].all() or not chances[0].any():
        return None
    false, true = roc(*chances)
    kept = np.unique(np.linspace(0, len(false) - 1, 400).astype(int))
    return {
        "roc": [(false[kept] / false[-1]).round(4).tolist(), (true[kept] / true[-1]).round(4).tolist()],
        "reliability": [values.round(4).tolist() for values in reliability(*chances)],
    }


def _short(table: Table, groups: Array) -> dict[str, Any]:
    def scores(rows: Array) -> dict[str, float | None]:
        return {key: value for key, value in summarise(table[rows]).items() if key in _SLICE_KEYS}

    return {
        "rows": len(table),
        "scores": scores(np.arange(len(table))),
        "intervals": percentiles(replicates(scores, groups, 200)),
    }


def _slices(table: Table, groups: Array, values: list[str | None]) -> dict[str, Any]:
    column = np.array(values, dtype=object)
    common = Counter(filter(None, values)).most_common(_MOST_SLICES)
    return {name: _short(table[column == name], groups[column == name]) for name, _ in sorted(common)}


def _under(outcomes: Outcomes, condition: str) -> dict[str, Any]:
    table = tabulate(
        (Comparison.from_json(outcome["comparison"]) for outcome in outcomes.read(condition)), css_model=None
    )
    return _short(table, np.array([outcome["group"] for outcome in outcomes.read(condition)]))
