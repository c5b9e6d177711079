"""Scores on some of the rows: by generator, by source and by category."""

import array
from collections.abc import Iterable, Mapping

import numpy as np

from sofake.metrics.bootstrap import SLICE_RESAMPLES, percentiles, score_replicates
from sofake.metrics.generators import GENERATOR_KEYS, NONE, GeneratorScores, rows_by_number
from sofake.metrics.ranking import Array
from sofake.metrics.scores import summarise
from sofake.metrics.table import Table
from sofake.storage.results import GeneratorMean, Scores, Slice

SLICE_KEYS = (
    *("accuracy", "binary_accuracy", "balanced_accuracy", "binary_balanced_accuracy", "auroc", "average_precision"),
    *("iou", "pixel_f1", "pixel_auroc", "box_iou"),
)
MOST_SLICES = 60


class NameColumn:
    """A name for each row, kept as a number, so that a million rows take four megabytes."""

    def __init__(self) -> None:
        self._number_of: dict[str, int] = {}
        self._numbers = array.array("i")

    def append(self, name: str | None) -> None:
        self._numbers.append(self._number_of.setdefault(name, len(self._number_of)) if name else NONE)

    @property
    def names(self) -> list[str]:
        """By number."""
        return list(self._number_of)

    @property
    def numbers(self) -> Array:
        return np.array(self._numbers)


def score_slice(table: Table, groups: Array, undefined: Iterable[str] = ()) -> Slice:
    """The main scores of these rows, with intervals. Those that are `undefined` are None."""
    scores = summarise(table) | dict.fromkeys(undefined)
    drawn = score_replicates(table, groups, SLICE_RESAMPLES)
    return Slice(
        rows=len(table),
        groups=len(np.unique(groups)),
        scores={key: scores[key] for key in SLICE_KEYS},
        intervals=percentiles({key: drawn.get(key, []) for key in SLICE_KEYS if scores[key] is not None}),
    )


def score_slices(table: Table, groups: Array, column: NameColumn, overall: Scores) -> dict[str, Slice]:
    """A slice for each of the column's `MOST_SLICES` commonest names, in alphabetical order.

    A score that is None `overall` is None in each: a detector without masks has no `iou` where it flags nothing.
    """
    undefined = [key for key, value in overall.items() if value is None]
    names = column.names
    rows = {names[number]: its_rows for number, its_rows in rows_by_number(column.numbers).items()}
    commonest = sorted(rows, key=lambda name: -len(rows[name]))[:MOST_SLICES]
    return {name: score_slice(table[rows[name]], groups[rows[name]], undefined) for name in sorted(commonest)}


def against_real(slices: Mapping[str, Slice], names: list[str], scored: GeneratorScores | None) -> dict[str, Slice]:
    """The generators' slices, with their scores against real images. `names` gives each generator by number."""
    number_of = {name: number for number, name in enumerate(names)}
    joined = {}
    for name, own in slices.items():
        if scored is None or number_of[name] not in scored.each:
            joined[name] = own.model_copy(update={"scores": own.scores | dict.fromkeys(GENERATOR_KEYS)})
            continue
        estimate = scored.each[number_of[name]]
        joined[name] = Slice(
            rows=own.rows,
            groups=own.groups,
            real_rows=scored.real_rows[number_of[name]],
            scores=own.scores | estimate.scores,
            intervals=own.intervals | estimate.intervals,
        )
    return joined


def generator_mean(scored: GeneratorScores) -> GeneratorMean:
    return GeneratorMean(generators=len(scored.each), scores=scored.mean.scores, intervals=scored.mean.intervals)
