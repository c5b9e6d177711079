"""Which key a server gets. Recipes and panels are passed around, so only the environment can give a server a key."""

import os
from urllib.parse import urlsplit

from sofake.core.errors import SofakeError

OPENAI_KEY = "OPENAI_API_KEY"
HUB_KEY = "HF_TOKEN"
ENDPOINT_KEYS = "SOFAKE_ENDPOINT_KEYS"
"""Holds `ADDRESS=KEY` for each other server, with spaces between them."""


def origin_of(address: str) -> str | None:
    """The scheme, host and any unusual port, which tell one server from another. None if it is no HTTP address.

    It is read by the clients' own parser, so that it is the server that they will connect to.
    """
    import httpx2

    try:
        url = httpx2.URL(address)
        origin = httpx2.URL(scheme=url.scheme, host=url.host, port=url.port)
    except httpx2.InvalidURL:
        return None
    return str(origin) if url.scheme in ("http", "https") and url.host else None


def own_key_variable(server: str) -> str | None:
    """The variable that holds this server's key, if the server is OpenAI's or Hugging Face's own.

    Inference Endpoints and Spaces are not Hugging Face's own: they run the code of whoever made them.
    """
    if server == origin_of(os.environ.get("OPENAI_BASE_URL", "")):
        return OPENAI_KEY
    url = urlsplit(server)
    if url.scheme != "https":
        return None
    if f".{url.hostname}".endswith(".api.openai.com"):
        return OPENAI_KEY
    return HUB_KEY if url.hostname == "router.huggingface.co" else None


def endpoint_keys() -> dict[str, str]:
    """The keys that the user has given to servers by name."""
    keys = {}
    for entry in os.environ.get(ENDPOINT_KEYS, "").split():
        address, _, key = entry.partition("=")
        server = origin_of(address)
        if server is None or not key:
            raise SofakeError(
                f"{ENDPOINT_KEYS} should hold ADDRESS=KEY, such as https://example.org=KEY, with a space before any "
                "further server. Mend it."
            )
        keys[server] = key
    return keys
