"""The four folders that ship beside the library, and the templates in them."""

from pathlib import Path
from typing import Any

from sofake.core.text import figure, markdown_text

PACKAGE = Path(__file__).resolve().parent.parent


def bundled(name: str) -> Path:
    """A file of `dataset_scripts`, `trl_recipes`, `evaluation` or `hub_model`, in a wheel or in a checkout."""
    packed = PACKAGE / "bundled"
    return (packed if packed.is_dir() else PACKAGE.parent.parent) / name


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
