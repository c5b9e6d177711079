"""Errors whose message is meant for the user: each names the cause and the mend."""

import difflib
from collections.abc import Collection, Iterable


class SofakeError(Exception):
    """The request was refused. The command line prints the message and exits with 2."""


class Conflict(SofakeError):
    """Something made by another job is in the way, and only `--replace` gives it up."""


class Damaged(Conflict):
    """A file that sofake stored is no longer as it was written."""

    def __init__(self, file: object, cause: object, hint: str) -> None:
        super().__init__(file, cause, hint)

    def __str__(self) -> str:
        return "{} is damaged: {}. {}".format(*self.args)


class BadInput(SofakeError):
    """One image, mask or row is unusable. A run counts it, reports it and goes on."""


class RepeatedKey(SofakeError):
    """A mapping gives one key twice. JSON and YAML parsers would keep the last value, in silence."""

    def __str__(self) -> str:
        return f"the key {self.args[0]!r} is given twice. Keep one."


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}."


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def check_choice(value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise SofakeError(f"Unknown choice '{value}'. {suggest(str(value), choices)}")
