"""The four folders that ship beside the library, and the templates in them."""

import re
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parent.parent


def bundled(name: str) -> Path:
    """A file of `dataset_scripts`, `trl_recipes`, `evaluation` or `hub_model`, in a wheel or in a checkout."""
    packed = PACKAGE / "bundled"
    return (packed if packed.is_dir() else PACKAGE.parent.parent) / name


def markdown_text(value: object) -> str:
    """Text that stays text in Markdown, table cells included."""
    line = " ".join(str(value).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|#!~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", lambda match: "\\" + match[0], line)


def spreadsheet_text(value: object) -> object:
    """A CSV cell that a spreadsheet will not run as a formula."""
    risky = isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r"))
    return f"'{value}" if risky else value


def figure(value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "n/a"
    return f"{value:.3f}" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")


def render(template: str, **values: Any) -> str:
    """Fill a bundled template. Every value is escaped for the template's language, HTML or Markdown."""
    import jinja2
    from markupsafe import Markup

    html = template.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled(".")),
        autoescape=html,
        finalize=None if html else lambda value: value if isinstance(value, Markup) else markdown_text(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template).render(figure=figure, **values)
