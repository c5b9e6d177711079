"""The templates in `pages/`. Whatever they are given is escaped."""

from pathlib import Path

import jinja2

PAGES = Path(__file__).with_name("pages")

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(PAGES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fill(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(**values)
