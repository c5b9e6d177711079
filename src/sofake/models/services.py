"""Calls that cost money: retried with patience, capped, and never paid for twice."""

import email.utils
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sofake.core.errors import BadInput, Damaged, SofakeError, first_line
from sofake.core.files import write_file
from sofake.core.hashing import digest
from sofake.core.imports import require

if TYPE_CHECKING:
    from tenacity import RetryCallState

_ATTEMPTS = 6
_LONGEST_WAIT = 600
_PASSING = {408, 409, 425, 429, 500, 502, 503, 504}
_THIS_INPUT = {400, 413, 422}


@dataclass(frozen=True)
class Ledger:
    """The answers already paid for, and a count of the requests sent. Every worker and every resume shares it."""

    folder: Path
    max_requests: int | None = None

    def spend(self) -> None:
        import filelock

        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            count = self.folder / "requests.txt"
            try:
                spent = int(count.read_bytes()) if count.exists() else 0
            except ValueError as error:
                raise Damaged(count, "it holds no number", "Delete it to count requests from 0 again.") from error
            if self.max_requests is not None and spent >= self.max_requests:
                raise SofakeError(
                    f"The cap of {self.max_requests} requests is reached. Raise max_requests in the recipe and run "
                    "again: answers that were paid for are kept."
                )
            write_file(count, str(spent + 1))


@dataclass(frozen=True)
class Service:
    """`key_env` is the name of an environment variable. The key itself is never held or written."""

    base_url: str | None
    key_env: str
    ledger: Ledger | None = None

    @property
    def key(self) -> str | None:
        return os.environ.get(self.key_env) or None

    def openai_client(self) -> Any:
        if not self.key and not self.base_url:
            raise SofakeError(f"The OpenAI API needs a key. Set {self.key_env} in the environment.")
        return require("openai", "openai").OpenAI(base_url=self.base_url, api_key=self.key or "none", max_retries=0)

    def call(self, identity: Sequence[object], request: Callable[[], bytes]) -> bytes:
        """The answer to `request`, from the ledger if one with this identity was answered or turned down before."""
        if self.ledger is None:
            return self._patiently(request)
        name = digest(self.base_url, *identity)
        answer = self.ledger.folder / name[:2] / name
        refusal = answer.with_suffix(".refused")
        if refusal.exists():
            raise BadInput(refusal.read_text(encoding="utf-8"))
        if not answer.exists():
            self.ledger.spend()
            try:
                write_file(answer, self._patiently(request))
            except BadInput as error:
                write_file(refusal, str(error))
                raise
        return answer.read_bytes()

    def _patiently(self, request: Callable[[], bytes]) -> bytes:
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            wait=_seconds_to_wait,
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            sleep=time.sleep,
            reraise=True,
        )
        try:
            return retrying(request)
        except Exception as error:  # each client library wraps HTTP errors in classes of its own
            status, passing = _status(error), _is_passing(error)
            if status is None and not passing:
                raise
            cause = first_line(error).replace(self.key, "[key]") if self.key else first_line(error)
            if status in _THIS_INPUT and not passing:
                raise BadInput(f"the service turned it down: {cause}") from None
            mend = f"Check the key in {self.key_env}." if status in (401, 403) else "Check its address and model."
            raise SofakeError(f"The service failed: {cause}. {mend} Finished work is kept.") from None


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_passing(error: BaseException) -> bool:
    """Whether the same request may succeed later. Some model servers answer 400 when their GPU is full."""
    import httpx2

    if _status(error) in _THIS_INPUT:
        return "out of memory" in str(error).lower()
    dropped = any(isinstance(cause, httpx2.TransportError | TimeoutError) for cause in (error, error.__cause__))
    return dropped or _status(error) in _PASSING


def _seconds_to_wait(state: "RetryCallState") -> float:
    """What `Retry-After` asks, in seconds or as a date, or else twice as long as last time."""
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    asked = getattr(response, "headers", {}).get("retry-after", "").strip()
    if asked.replace(".", "", 1).isdigit():
        return min(float(asked), _LONGEST_WAIT)
    if date := email.utils.parsedate_tz(asked):
        return min(max(email.utils.mktime_tz(date) - time.time(), 0), _LONGEST_WAIT)
    return 0.25 * 2.0**state.attempt_number
