"""Telling whether a function or an endpoint, which has no revision to go by, still gives its stored answers.

A run with failed rows stays open to be resumed. If a row always fails, nothing else would ever ask the others again.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Answers = Sequence[float]
"""A number for each answer, or NaN where the detector failed."""

_ROWS_CHECKED = 8
_ROUNDING = 0.01  # a model's scores move a little with the batch that an image is in


def spread_over(rows: Sequence[T]) -> list[T]:
    """The few rows to ask again, evenly spaced."""
    places = np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_CHECKED)).astype(int)
    return [rows[place] for place in places]


def answers_have_changed(stored: Answers, ask_again: Callable[[], Answers]) -> bool:
    """Only where the new answers agree with each other: a model that samples differs every time, unchanged."""
    fresh = ask_again()
    return _differ(stored, fresh) and not _differ(fresh, ask_again())


def _differ(some: Answers, others: Answers) -> bool:
    return bool((np.abs(np.subtract(some, others)) > _ROUNDING).any())
