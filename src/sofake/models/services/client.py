"""Calls that cost money: capped, and never paid for twice."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sofake.core.errors import BadInput, Damaged, SofakeError, first_line
from sofake.core.files import write_file
from sofake.core.hashing import digest
from sofake.core.imports import require
from sofake.core.retries import ATTEMPTS, is_transient, status_of
from sofake.core.secrets import REMOVED, without_secrets
from sofake.models.services.keys import ENDPOINT_KEYS, HUB_KEY, OPENAI_KEY, endpoint_keys, origin_of, own_key_variable
from sofake.models.services.redaction import without_echoes
from sofake.storage.records import Stored

logger = logging.getLogger(__name__)

NO_KEY = "none"
"""Given no key at all, a client library would look for the user's own."""

_MODERATION_CODES = {
    "moderation_blocked",
    "content_policy_violation",
    "image_content_policy_violation",
    "content_filter",
    "invalid_prompt",
}
_BUDGET_CODES = {"billing_hard_limit_reached", "insufficient_quota"}
# Inference providers send no code, so their words are all that there is to go by.
_MODERATION_WORDS = re.compile(r"nsfw|content.(policy|moderation)|moderated|safety (system|checker)", re.IGNORECASE)


@dataclass(frozen=True)
class ServiceResponse:
    """What a service sent, and the model that it says made it."""

    content: bytes
    model: str | None = None


class _Receipt(Stored):
    """Lies beside a stored answer and vouches for it, or stands alone for a request that moderation refused."""

    digest: str | None = None
    model: str | None = None
    refusal: str | None = None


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

    def answer(
        self, name: str, request: Callable[[], ServiceResponse], check: Callable[[bytes], object]
    ) -> ServiceResponse:
        """The stored answer of this name, or else that of `request`, which is then stored. So is a refusal."""
        file = self.folder / name[:2] / name
        if stored := _stored_answer(file, check):
            return stored
        self.spend()
        try:
            answer = request()
        except BadInput as error:
            _Receipt(refusal=str(error)).write(file.with_suffix(".json"))
            raise
        _Receipt(digest=digest(answer.content), model=answer.model).write(file.with_suffix(".json"))
        write_file(file, answer.content)
        return answer


def _stored_answer(file: Path, check: Callable[[bytes], object]) -> ServiceResponse | None:
    try:
        receipt = _Receipt.read(file.with_suffix(".json"))
    except Damaged:  # release 0.1.0 wrote none, and `check` is then the only test
        receipt = _Receipt()
    if receipt.refusal:
        raise BadInput(receipt.refusal)
    if not file.exists():
        return None
    content = file.read_bytes()
    if receipt.digest == digest(content) or (receipt.digest is None and _passes(check, content)):
        return ServiceResponse(content, receipt.model)
    logger.warning("The stored answer %s is damaged, so its request is sent again.", file)
    return None


def _passes(check: Callable[[bytes], object], content: bytes) -> bool:
    try:
        return bool(check(content))
    except BadInput:
        return False


@dataclass(frozen=True)
class PaidService:
    """A paid service, or a server that speaks its API."""

    base_url: str | None = field(repr=False)
    """None for the service's own."""
    key_env: str
    """The environment variable with the key to the service's own servers. No other server gets that key."""
    ledger: Ledger | None = None
    options: Mapping[str, object] = field(default_factory=dict, repr=False)
    """What each request is sent with. They may hold credentials, which errors must not repeat."""

    def __post_init__(self) -> None:
        if self.base_url and self._server is None:
            raise SofakeError(
                f"'{without_secrets(self.base_url)}' is not a server's address. Write it with its http:// or https://."
            )

    @property
    def key(self) -> str | None:
        if self._server and (named := endpoint_keys().get(self._server)):
            return named
        variable = self.key_variable
        return (os.environ.get(variable) or None) if variable else None

    @property
    def key_variable(self) -> str | None:
        """Where the key is read from, or None if the server is someone else's."""
        if self._server is None:
            return self.key_env
        own = own_key_variable(self._server)
        return own if own is None or self.key_env in (OPENAI_KEY, HUB_KEY) else self.key_env

    @property
    def _server(self) -> str | None:
        return origin_of(self.base_url) if self.base_url else None

    def openai_client(self) -> Any:
        """The SDK's client, which does its own retrying."""
        if not self.key and not self.base_url:
            raise SofakeError(f"The OpenAI API needs a key. Set {self.key_env} in the environment.")
        openai = require("openai", "openai")
        key = self.key or NO_KEY
        headers = {}
        if self._server and own_key_variable(self._server) != OPENAI_KEY:
            headers = dict.fromkeys(_openai_account_headers(), openai.omit) | {"Authorization": f"Bearer {key}"}
        return openai.OpenAI(base_url=self.base_url, api_key=key, default_headers=headers, max_retries=ATTEMPTS - 1)

    def answer(
        self,
        identity: Sequence[object],
        request: Callable[[], ServiceResponse],
        check: Callable[[bytes], object] = bool,
    ) -> ServiceResponse:
        """Send a request, unless the ledger has its answer.

        Args:
            identity: What tells this request from any other. It holds no credential, so that a new one costs nothing.
            request: Sends it.
            check: Is false, or raises `BadInput`, for content that is cut short.

        Raises:
            BadInput: if moderation refuses this input.
            SofakeError: for any other failure, which says nothing of the input and so is never stored.
        """

        def send() -> ServiceResponse:
            try:
                answer = request()
            except Exception as error:  # each client library wraps HTTP errors in classes of its own
                if status_of(error) is None and not is_transient(error):
                    raise
                raise self._explained(error) from None
            if not _passes(check, answer.content):
                raise SofakeError("The service's answer is empty or cut short. Run again: finished work is kept.")
            return answer

        name = digest(without_secrets(self.base_url), *identity)
        return self.ledger.answer(name, send, check) if self.ledger else send()

    def _explained(self, error: Exception) -> SofakeError:
        status, code = status_of(error), getattr(error, "code", None)
        text = " ".join(str(error).split()) or first_line(error)
        without_key = text.replace(self.key, REMOVED) if self.key else text
        cause = without_echoes(without_key, [self.base_url, self.options])[:400]
        moderated = code in _MODERATION_CODES if code else _MODERATION_WORDS.search(text)
        if moderated and status in (400, 422):
            return BadInput(f"the service's moderation refused it: {cause}")
        if code in _BUDGET_CODES or status == 402:
            hint = "The account's budget is spent: raise it and run again."
        elif status in (401, 403):
            hint = self._key_advice()
        elif is_transient(error):
            hint = "Check its address, or run again later."
        else:
            hint = "Check the model and its options."
        return SofakeError(f"The service failed: {cause}. {hint} Finished work is kept.")

    def _key_advice(self) -> str:
        if self._server in endpoint_keys():
            return f"Check the key for {self._server} in {ENDPOINT_KEYS}."
        if self.key_variable:
            return f"Check the key in {self.key_variable}."
        return (
            f"{self._server} was sent no key from the environment: {self.key_env} is not given to a server just "
            f"because a file or a flag names it. To give it a key, set {ENDPOINT_KEYS}={self._server}=KEY."
        )


def _openai_account_headers() -> list[str]:
    """The headers that OpenAI's SDK fills from the environment, whichever server it talks to."""
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    names = ["OpenAI-Organization", "OpenAI-Project", *custom]
    return [name for name in names if name and name.lower() != "authorization"]
