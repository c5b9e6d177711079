"""The route that `gradio_client` calls as `/detect`. Release 0.1.0 served it, so it stays; new callers use /v1."""

import contextlib
import json
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import gradio
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from PIL import Image
from starlette.routing import Route

from sofake.imaging.images import open_image, shrink
from sofake.imaging.masks import overlay
from sofake.serving.guard import BUSY, MOST_BODY_BYTES
from sofake.serving.queues import Busy
from sofake.serving.service import QueuedDetector

_CACHE_SECONDS = 60


@contextlib.asynccontextmanager
async def gradio_route(app: FastAPI, service: QueuedDetector) -> AsyncIterator[None]:
    """Serve the route from `app` while the context lasts. Gradio needs files, so it gets a folder that goes with it."""
    with _own_cache() as cache:
        options = {"ssr_mode": False, "max_file_size": MOST_BODY_BYTES, "run_history": False}
        inner = gradio.mount_gradio_app(FastAPI(), _blocks(service, cache), "/", **options)
        inner.middleware("http")(_refuse_addresses)
        app.router.routes += [Route("/config", inner), Route("/gradio_api/{path:path}", inner)]
        async with inner.router.lifespan_context(inner):
            yield


async def _refuse_addresses(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    """Gradio downloads any file that it is given as a URL."""
    said = request.scope["path"]
    if request.method == "POST" and not said.endswith("/gradio_api/upload"):
        try:
            said += json.dumps(await request.json())
        except (ValueError, RecursionError):
            return JSONResponse({"detail": "The body must be JSON."}, 422)
    if "://" in said:
        return JSONResponse({"detail": "No URL is fetched. Upload the file itself."}, 422)
    return await respond(request)


@contextlib.contextmanager
def _own_cache() -> Iterator[Path]:
    before = os.environ.get("GRADIO_TEMP_DIR")
    with tempfile.TemporaryDirectory(prefix="sofake-") as folder:
        os.environ["GRADIO_TEMP_DIR"] = folder
        try:
            yield Path(folder).resolve()
        finally:
            os.environ.pop("GRADIO_TEMP_DIR", None)
            os.environ.update({"GRADIO_TEMP_DIR": before} if before else {})


def _blocks(service: QueuedDetector, cache: Path) -> Any:
    async def detect(path: dict[str, Any]) -> tuple[str, dict[str, float] | None, Image.Image | None, str]:
        file = Path(str(path.get("path"))).resolve()
        if not (file.is_relative_to(cache) and file.is_file()):
            return "No verdict: upload the file itself", None, None, ""
        data = file.read_bytes()  # it is not deleted here, since identical uploads share one file
        try:
            [pending] = service.submit([data], explain=True)
        except Busy:
            raise gradio.Error(BUSY) from None
        verdict = await pending
        if verdict.label is None:
            return f"No verdict: {verdict.error or verdict.summary}", None, None, ""
        shown = overlay(shrink(open_image(data), 1024), verdict.mask)
        label = verdict.label + (" (uncertain)" if verdict.uncertain else "")
        return label, verdict.scores, shown, verdict.explanation or ""

    with gradio.Blocks(analytics_enabled=False, delete_cache=(_CACHE_SECONDS, _CACHE_SECONDS)) as blocks:
        upload = gradio.File()
        outputs = [gradio.Textbox(), gradio.Label(), gradio.Image(), gradio.Textbox()]
        upload.change(detect, upload, outputs, api_name="detect", preprocess=False)
    return blocks
