"""Which key a server gets. Recipes and panels are passed around, so only the environment can give a server a key."""

import os
from typing import NamedTuple

from sofake.core.errors import SofakeError

OPENAI_KEY = "OPENAI_API_KEY"
HUB_KEY = "HF_TOKEN"
ENDPOINT_KEYS = "SOFAKE_ENDPOINT_KEYS"
"""Holds `ADDRESS=KEY` for each other server, with spaces between them."""

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    """What tells one server from another."""

    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, address: str) -> "Origin | None":
        """Read by the clients' own parser, so that it is the server that they will connect to."""
        import httpx2

        try:
            url = httpx2.URL(address)
        except httpx2.InvalidURL:
            return None
        if url.scheme not in _DEFAULT_PORTS or not url.host:
            return None
        return cls(url.scheme, url.host, url.port or _DEFAULT_PORTS[url.scheme])

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{host}{port}"


def own_key_variable(server: Origin) -> str | None:
    """The variable that holds this server's key, if the server is OpenAI's or Hugging Face's own.

    Inference Endpoints and Spaces are not Hugging Face's own: they run the code of whoever made them.
    """
    if server == Origin.of(os.environ.get("OPENAI_BASE_URL", "")):
        return OPENAI_KEY
    if server.scheme != "https":
        return None
    if server.host == "api.openai.com" or server.host.endswith(".api.openai.com"):
        return OPENAI_KEY
    return HUB_KEY if server.host == "router.huggingface.co" else None


def endpoint_keys() -> dict[Origin, str]:
    """The keys that the user has given to servers by name."""
    keys = {}
    for entry in os.environ.get(ENDPOINT_KEYS, "").split():
        address, _, key = entry.partition("=")
        server = Origin.of(address)
        if server is None or not key:
            raise SofakeError(
                f"{ENDPOINT_KEYS} should hold ADDRESS=KEY, such as https://example.org=KEY, with a space before any "
                "further server. Mend it."
            )
        keys[server] = key
    return keys
