"""The Hub client's connection during a push: a time limit on silence, and each failure as a message."""

import contextlib
import json
from collections.abc import Iterator, Mapping

import httpx2
from huggingface_hub import get_session
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from sofake.core.errors import SofakeError, first_line
from sofake.core.retries import status_of

_SILENT_SECONDS_READING = 30
_SILENT_SECONDS_WRITING = 120  # the Hub may work on a commit for 60 s


class _WebPageError(Exception):
    """A page for a person came in place of the Hub's answer."""


@contextlib.contextmanager
def hub_connection() -> Iterator[None]:
    """Applies to each request of `huggingface_hub` in the block, most of whose calls take no time limit."""
    hooks = get_session().event_hooks  # the client may be the user's own, set up for a proxy or a certificate
    hooks["request"].append(_limit_silence)
    hooks["response"].append(_refuse_web_page)
    try:
        yield
    except (RuntimeError, LocalEntryNotFoundError) as error:  # these wrap the failure of an upload or a download
        raise SofakeError(_message(error.__cause__ or error)) from error
    except (HfHubHTTPError, httpx2.HTTPError, ConnectionError, json.JSONDecodeError, _WebPageError) as error:
        raise SofakeError(_message(error)) from error
    finally:
        hooks["request"].remove(_limit_silence)
        hooks["response"].remove(_refuse_web_page)


def _limit_silence(request: httpx2.Request) -> None:
    """The limit is on each wait for the network, so an upload that makes progress may take any time."""
    seconds = _SILENT_SECONDS_READING if request.method in ("GET", "HEAD") else _SILENT_SECONDS_WRITING
    stated = request.extensions["timeout"]
    request.extensions["timeout"] = {phase: min(limit or seconds, seconds) for phase, limit in stated.items()}
    request.extensions["trace"] = _keep_client


def _keep_client(event: str, details: Mapping[str, object]) -> None:
    """After a `ConnectError` the library would make a new client, without our hooks. It retries this error too."""
    error = details.get("exception")
    if type(error).__name__ == "ConnectError":  # the transport's class, which is not yet that of httpx2
        raise httpx2.NetworkError(str(error))


def _refuse_web_page(response: httpx2.Response) -> None:
    is_html = response.headers.get("content-type", "").startswith("text/html")
    is_empty = response.headers.get("content-length") == "0"  # some stores label their empty answer to an upload so
    asked_for_html = response.request.url.path.endswith(".html")
    if response.is_success and is_html and not is_empty and not asked_for_html:
        raise _WebPageError


def _message(error: BaseException) -> str:
    again = "Run it again; nothing is sent twice."
    if isinstance(error, _WebPageError | json.JSONDecodeError):
        return (
            "A web page or other text came in place of the Hub's answer. A proxy or a network's sign-in page may be "
            f"in the way: check your connection, HTTPS_PROXY and HF_ENDPOINT. {again}"
        )
    if isinstance(error, httpx2.TimeoutException):
        return f"The Hub did not answer in time. Check your connection. {again}"
    if status_of(error) == 401:
        return "The Hub refused your token. Log in again with `hf auth login`, using a write token."
    detail = getattr(error, "server_message", None) or first_line(error)
    if status_of(error) in (402, 403):
        return (
            f"The Hub refused the push: {detail}. If your private storage is full (100 GB are free), pass --public "
            "or free some. Otherwise check that your token may write there."
        )
    return f"The push was cut short: {detail}. {again}"
