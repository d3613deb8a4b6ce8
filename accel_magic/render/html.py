"""The HTML templates, escaped by default.

An untrusted notebook drops <style>, <svg> and CSS variables. So the templates use inline styles,
inherit the text colour, and choose tints that read on both light and dark pages.
"""

from __future__ import annotations

import base64
from pathlib import Path

import jinja2

from accel_magic.model import units
from accel_magic.render import chart


def _data_uri(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_ENVIRONMENT.filters.update(
    bytes=units.format_bytes,
    percent=units.format_percent,
    seconds=units.format_seconds,
    shorten=units.shorten,
    sparkline=chart.sparkline,
    data_uri=_data_uri,
)


def render(template: str, **context: object) -> str:
    return _ENVIRONMENT.get_template(f"{template}.html.j2").render(context)


def compile_now(*templates: str) -> None:
    """Compiling imports modules, so what a thread of ours draws is compiled beforehand."""
    for template in (*templates, "parts"):
        _ENVIRONMENT.get_template(f"{template}.html.j2")
