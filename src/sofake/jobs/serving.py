"""Serving a detector over HTTP."""

from typing import Any

from fastapi import FastAPI

from sofake.core.errors import SofakeError
from sofake.core.files import PathLike
from sofake.detection.detector import Detector
from sofake.jobs.detection import as_detector
from sofake.serving.app import QUEUE_SIZE, build_app
from sofake.serving.server import LOOPBACK, Server, read_token


def create_app(
    model: PathLike | Detector | None = None, *, api_only: bool = False, queue_size: int = QUEUE_SIZE, **options: Any
) -> FastAPI:
    """Load a model, and make the application that `serve` runs, for Ray Serve or any other ASGI server.

    Args:
        model: as for `load_detector`, or a detector that it returned.
        api_only: leave out the review page.
        queue_size: how many images may wait. Past that, requests are refused with 429.
        options: passed to `load_detector`.

    Returns:
        The application. It asks for the token in SOFAKE_API_TOKEN, if that is set.
    """
    if queue_size < 1:
        raise SofakeError("--queue-size must be at least 1.")
    return build_app(as_detector(model, **options), token=read_token(), api_only=api_only, queue_size=queue_size)


def serve(
    model: PathLike | Detector | None = None,
    *,
    host: str = LOOPBACK,
    port: int | None = None,
    block: bool = True,
    **options: Any,
) -> Server:
    """Serve the HTTP API and the review page.

    Args:
        model: as for `load_detector`, or a detector that it returned.
        host: the address to listen on. Any but loopback needs a token in SOFAKE_API_TOKEN.
        port: by default 7860, or the next that is free.
        block: serve until SIGTERM or Ctrl-C. Otherwise return at once, and serve from a thread.
        options: passed to `create_app`.

    Returns:
        The server, with its `local_url` and a method `close`.
    """
    read_token(host)  # refused before any model loads
    server = Server(create_app(model, **options), host, port)
    if block:
        server.wait()
    return server
