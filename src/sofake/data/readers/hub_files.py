"""Files on the Hub, read by range with long timeouts and retries."""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple

from sofake.core.errors import SofakeError, first_line

_TIMEOUT_SECONDS = 600  # a 97 MB row group outlasts the Hub client's default of 10
_RETRIES = 8


@dataclass(frozen=True)
class HubFile:
    repo: str
    revision: str
    path: str
    size: int

    def open(self, mode: str = "rb") -> io.RawIOBase:
        return _RangeReader(self)

    def fetch(self, start: int, end: int) -> bytes:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        url = hf_hub_url(self.repo, self.path, repo_type="dataset", revision=self.revision)
        data = _get(self.repo, url, headers=build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}).content
        return bytes(data[start:end] if len(data) == self.size else data)  # a server may ignore the range


class Listing(NamedTuple):
    commit: str
    card: object
    files: list[HubFile]


def list_repository(repo: str, revision: str | None) -> Listing:
    from urllib.parse import quote

    from huggingface_hub import HfApi
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    # `HfApi.dataset_info` asks the same, but gives up at the first 429 or dropped connection.
    url = f"{HfApi().endpoint}/api/datasets/{repo}/revision/{quote(revision or 'main', safe='')}"
    info = _get(repo, url, headers=build_hf_headers(), params={"blobs": True}).json()
    files = [HubFile(repo, info["sha"], file["rfilename"], file["size"]) for file in info["siblings"]]
    return Listing(info["sha"], info.get("cardData"), files)


def _get(repo: str, url: str, **options: Any) -> Any:
    import httpx2
    from huggingface_hub.utils import hf_raise_for_status, http_backoff  # type: ignore[attr-defined]

    try:
        response = http_backoff(
            "GET",
            url,
            max_retries=_RETRIES,
            base_wait_time=0.25,
            max_wait_time=30,
            retry_on_exceptions=httpx2.TransportError,
            timeout=_TIMEOUT_SECONDS,
            **options,
        )
        hf_raise_for_status(response)
    except (httpx2.HTTPError, ConnectionError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403):
            raise SofakeError(
                f"The Hub refused access to {repo}: it is gated or private, or the name is wrong. "
                "Accept its terms on its page, then log in with `hf auth login` or set HF_TOKEN."
            ) from error
        if status == 404:
            raise SofakeError(
                f"'{repo}' is neither a local path nor a Hub dataset with that revision. Check the name; "
                "for a private dataset, log in with `hf auth login`."
            ) from error
        raise SofakeError(
            f"The Hub did not deliver {repo}: {first_line(error)}. Run the command again; it goes on where it stopped."
        ) from error
    return response


class _RangeReader(io.RawIOBase):
    """Fetches exactly the bytes asked for. Reading ahead would fetch the images that sampling is meant to skip."""

    def __init__(self, file: HubFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._file.size if size < 0 else min(self._position + size, self._file.size)
        data = self._file.fetch(self._position, end) if end > self._position else b""
        self._position += len(data)
        return data
