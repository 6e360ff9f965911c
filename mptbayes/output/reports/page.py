"""A report as one self-contained HTML page."""

import base64
from importlib import resources

import jinja2

from mptbayes.output.reports.blocks import Report
from mptbayes.output.reports.cells import Number


def _resource(name: str) -> str:
    return (resources.files("mptbayes.output.reports") / name).read_text(encoding="utf-8")


def style() -> str:
    return _resource("page.css")


def as_page(report: Report, whole: bool = True) -> str:
    """Unless `whole`, only the element that another page can hold, with the same `style`."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["numeric"] = lambda cell: isinstance(cell, Number)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(_resource("page.html"))
    return template.render(report._asdict(), whole=whole, style=style())
