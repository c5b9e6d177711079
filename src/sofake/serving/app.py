"""The HTTP API, with the review page beside it."""

import asyncio
import base64
import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Annotated, Any

import prometheus_client
from fastapi import APIRouter, Body, FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from sofake.core.version import __version__
from sofake.detection.detector import Detector
from sofake.imaging.masks import mask_png
from sofake.schema.verdicts import Verdict
from sofake.serving import schema
from sofake.serving.guard import MOST_BODY_BYTES, TOO_LARGE, Guard
from sofake.serving.metrics import Metrics
from sofake.serving.queues import BUSY, Busy, QueuedDetector
from sofake.serving.review import ReviewCard, card, page_response, report_frame
from sofake.serving.uploads import Upload, Uploads

QUEUE_SIZE = 128

_REFUSALS: dict[int | str, dict[str, Any]] = {
    code: {"model": schema.Refusal, "description": description}
    for code, description in {
        401: "The server has a token, and it was not sent as `Authorization: Bearer`.",
        413: TOO_LARGE,
        422: "No part is a file named `file`, or a parameter is wrong.",
        429: BUSY,
    }.items()
}


def build_app(detector: Detector, *, token: str | None, api_only: bool, queue_size: int = QUEUE_SIZE) -> FastAPI:
    """The ASGI application.

    Args:
        detector: what judges the images.
        token: if given, every route but /health and /ready needs it.
        api_only: leave out the review page.
        queue_size: how many images may wait.
    """
    service = QueuedDetector(detector, queue_size)
    metrics = Metrics(service)
    uploads = Uploads(service, metrics)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(service.close)

    # FastAPI's own documentation pages load their scripts from other hosts.
    app = FastAPI(title="sofake", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token, metrics=metrics, has_page=not api_only)
    app.include_router(_api(service, uploads, metrics))
    if not api_only:
        app.include_router(_page(detector, uploads), include_in_schema=False)
    return app


def _api(service: QueuedDetector, uploads: Uploads, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/detect", responses=_REFUSALS, openapi_extra=schema.UPLOAD)
    async def detect(
        request: Request,
        mask: Annotated[bool, Query(description="Send each edited region's mask.")] = False,
        explain: Annotated[bool, Query(description="False leaves out the slow language model.")] = True,
    ) -> schema.Verdicts:
        """Judge one or more files. One that cannot be read gets its own `error`, and the others are judged."""
        present = functools.partial(_as_json, with_mask=mask)
        return schema.Verdicts(verdicts=await uploads.judge(request, present, explain=explain))

    @router.get("/v1/about", responses={401: _REFUSALS[401]})
    async def about() -> schema.About:
        """The panel's sources, and the server's limits."""
        sources = [
            schema.Source(source=source.name, revision=source.revision, error=source.load_error)
            for source in service.detector.sources
        ]
        return schema.About(
            version=__version__,
            sources=sources,
            threshold=service.detector.threshold,
            explains="explanations" in service.queues,
            most_files=uploads.most_files,
            most_bytes=MOST_BODY_BYTES,
        )

    @router.get("/health")
    async def health() -> schema.Health:
        """The process is alive."""
        return schema.Health()

    @router.get("/ready", responses={503: {"model": schema.Refusal, "description": BUSY}})
    async def ready() -> schema.Health:
        """The models are loaded, and the queue has room."""
        if not service.queues["verdicts"].has_room():
            raise Busy(503)
        return schema.Health()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Metrics in Prometheus's text format."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return router


def _page(detector: Detector, uploads: Uploads) -> APIRouter:
    """The page's own routes. They are no part of the API, and may change."""
    router = APIRouter()

    def as_card(upload: Upload, verdict: Verdict) -> ReviewCard:
        row = {"path": upload.name} | verdict.to_dict()
        return card(row, upload.data, verdict.mask, detector.threshold)

    @router.get("/")
    async def page() -> Response:
        return page_response()

    @router.post("/review/cards")
    async def cards(request: Request, explain: bool = False) -> list[ReviewCard]:
        return await uploads.judge(request, as_card, explain=explain)

    @router.post("/review/unsent")
    async def unsent(name: Annotated[str, Body()], cause: Annotated[str, Body()]) -> ReviewCard:
        """A card for a file that never arrived, so that the downloads still list it."""
        verdict = Verdict(error=cause, summary=f"The file was not checked: {cause}.")
        return card({"path": name} | verdict.to_dict(), None, None, None)

    @router.get("/review/report")
    async def report() -> Response:
        return HTMLResponse("".join(report_frame(detector, tally="")))

    return router


def _as_json(upload: Upload, verdict: Verdict, with_mask: bool) -> schema.Verdict:
    mask = None
    if with_mask and verdict.mask is not None:
        mask = base64.b64encode(mask_png(verdict.mask)).decode()
    return schema.Verdict(path=upload.name, **verdict.to_dict(mask))
