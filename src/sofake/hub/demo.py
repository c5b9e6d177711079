"""The demo page: upload an image, read the verdict."""

from typing import Any

from sofake.core.images import open_image, shrink
from sofake.core.imports import require
from sofake.core.masks import overlay
from sofake.detection.detector import Detector

MAX_UPLOAD = "30mb"


def build_page(detector: Detector) -> Any:
    gradio = require("gradio", "demo")

    def examine(path: str | None) -> tuple[str, dict[str, float] | None, Any, str]:
        if path is None:
            return "", None, None, ""
        verdict = detector(path)
        if verdict.label is None:
            return f"No verdict: {verdict.error}", None, None, ""
        shown = overlay(shrink(open_image(path), 1024), verdict.mask)
        return (
            verdict.label + (" (uncertain)" if verdict.uncertain else ""),
            verdict.scores,
            shown,
            verdict.explanation or "",
        )

    # Models' words go into text boxes, never Markdown. Uploads are deleted within the hour.
    with gradio.Blocks(title="sofake", analytics_enabled=False, delete_cache=(600, 3000)) as page:
        gradio.Markdown("# Is this image real, generated or edited?")
        with gradio.Row():
            with gradio.Column():
                # A file, not an image component, which would re-encode the very traces that the model reads.
                upload = gradio.File(label=f"Image, up to {MAX_UPLOAD.upper()}", height=160)
                picture = gradio.Image(label="Suspect region", interactive=False)
            with gradio.Column():
                label = gradio.Textbox(label="Verdict", interactive=False)
                scores = gradio.Label(label="Probabilities", show_heading=False)
                explanation = gradio.Textbox(label="Explanation", interactive=False, lines=3)
                gradio.Textbox(detector.note or "", label="About this model", interactive=False, lines=3)
        upload.change(examine, upload, [label, scores, picture, explanation], api_name="detect")
    return page


def launch(detector: Detector, *, host: str = "127.0.0.1", port: int | None = None, block: bool = True) -> Any:
    page = build_page(detector)
    # System fonts, so that opening the page tells no font service about it.
    theme = require("gradio", "demo").themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    options = {"server_name": host, "server_port": port, "max_file_size": MAX_UPLOAD, "theme": theme}
    page.launch(**options, share=False, ssr_mode=False, prevent_thread_lock=not block)
    return page
