"""The review page. It is one file, which loads nothing from any other host."""

import base64
import functools
import hashlib
from collections.abc import Mapping

from markupsafe import Markup
from starlette.responses import HTMLResponse

from sofake.core.resources import SERVER_PAGES, render
from sofake.detection.tables import COLUMNS


def page_response(status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    page, policy = _page()
    return HTMLResponse(page, status, {"Content-Security-Policy": policy, **(headers or {})})


@functools.cache
def _page() -> tuple[str, str]:
    """The page, and a policy under which no script can run but its own."""
    script = (SERVER_PAGES / "review.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; connect-src 'self'; "
    policy += f"script-src 'sha256-{script_hash}'"
    return render("review.html", script=Markup(script), csv_header=",".join(COLUMNS)), policy
