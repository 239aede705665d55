"""Fills the HTML templates. Whatever comes from a feed or an inventory is escaped, and made printable."""

import base64
import gzip
import hashlib
import re
import time
from datetime import tzinfo
from functools import cache, partial
from importlib.resources import files
from typing import Any

import jinja2
import orjson
from markupsafe import Markup

from femtowatch.availability.table import by_area
from femtowatch.report import cell_lists, model, plots
from femtowatch.report.console import Console

_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
# In a sentence: an id with hyphens, at which no line should break, or words that would reorder what follows them.
_NAME = re.compile(rf"({_RIGHT_TO_LEFT}(?:[\w -]*{_RIGHT_TO_LEFT})?[\w-]*|\b\w+(?:-\w+)+)")


def page(console: Console, title: str = "", faults: Any = ()) -> str:
    """`faults` are those known to have happened, each with a `cell`, `start` and `end`."""
    zone = console.past.inventory.zone
    return render("console.html", zone, console=console, title=title, faults=faults, now=time.time())


def render(name: str, zone: tzinfo, **values: Any) -> str:
    return _environment(zone).get_template(name).render(values)


@cache
def _environment(zone: tzinfo) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: model.printable(value) if type(value) is str else value,
    )
    script = _source("console.js")
    environment.globals.update(
        zone=str(zone),
        colours=model.COLOURS,
        kinds=model.KIND_LABELS,
        stall_advice=model.STALL_ADVICE,
        cell_lists=cell_lists,
        plots=plots,
        by_area=by_area,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    environment.filters |= {
        "time": partial(model.local, zone=zone),
        "duration": model.duration,
        "odds": model.odds,
        "percent": model.percent,
        "counted": model.counted,
        "count": "{:,}".format,
        "prose": _prose,
        "packed": _packed,
    }
    return environment


def _source(name: str) -> str:
    return files("femtowatch.report").joinpath(name).read_text("utf-8")


def _prose(text: str) -> Markup:
    parts = _NAME.split(model.printable(text))
    parts[1::2] = map(Markup("<bdi>{}</bdi>").format, parts[1::2])
    return Markup().join(parts)


def _packed(pages: list[tuple[str, str]]) -> str:
    """The cells' pages are much alike, so compressing them takes a report to a fifth of its size."""
    return base64.b64encode(gzip.compress(orjson.dumps(pages, str), 6, mtime=0)).decode()
