"""The live page and the API. Both only read the copies that the metrics hold."""

import secrets
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qs, unquote

import msgspec
import orjson

from femtowatch.api.cell_status import CellStatus, statuses
from femtowatch.report import cell_lists, templates
from femtowatch.report.model import Alarm, Problem
from femtowatch.report.overview import Overview
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import Reply
from femtowatch.streams.present import Present

MOST_ALARMS = 100
MOST_FOUND = 50
MOST_NOTICES = 100
REFRESH_S = 3

_CELL = "/api/cells/"


def answer(metrics: Metrics, target: str) -> Reply | None:
    path, _, query = target.partition("?")
    if path not in ("/", "/api/status", "/api/alarms", "/api/cells") and not path.startswith(_CELL):
        return None
    present = metrics.present()
    overview = Overview.of(present)
    if path == "/":
        return _page(present, overview, parse_qs(query).get("q", [""])[0].strip())
    if path == "/api/status":
        return _json(msgspec.to_builtins(overview), overview)
    if present.status == "recovering" and not overview.has_cells:  # an empty list would mean that all is well
        return _json({"error": "recovering: ask again"}, overview, HTTPStatus.SERVICE_UNAVAILABLE)
    if path == "/api/alarms":
        return _json(present.alarms, overview)
    if path == "/api/cells":
        cells = sorted((at for table in present.tables for at in statuses(table)), key=lambda at: at.cell)
        return _json([_described(status, present) for status in cells], overview)
    if status := cell_lists.named(present.tables, unquote(path.removeprefix(_CELL))):
        alarms = [alarm for alarm in present.alarms if alarm["cell"] == status.cell]
        return _json(_described(status, present) | {"alarms": alarms}, overview)
    error = "no such cell" + (f" here, which shows only {overview.part}" if overview.part else "")
    return _json({"error": error}, overview, HTTPStatus.NOT_FOUND)


def _described(status: CellStatus, present: Present) -> dict[str, Any]:
    info = present.places.get(status.cell)
    return msgspec.structs.asdict(status) | ({"inventory": info.described()} if info else {})


def _json(value: Any, overview: Overview, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    body = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    return Reply(status, "application/json", body, {"Femtowatch-Shows": overview.part or "all"})


def _page(present: Present, overview: Overview, text: str) -> Reply:
    found, count = cell_lists.search(present.tables, present.places, text, MOST_FOUND) if text else ([], 0)
    # A search brings its cells' alarms to the top, however many are open.
    wanted = {status.cell for status in found}
    alarms = sorted(overview.alarms, key=lambda alarm: alarm["cell"] not in wanted)[:MOST_ALARMS]
    nonce = secrets.token_hex(16)
    page = templates.render(
        "live.html",
        present.zone,
        overview=overview,
        alarms=[Alarm.of(alarm, number) for number, alarm in enumerate(alarms)],
        problems=[Problem.of(problem) for problem in overview.problems[:MOST_NOTICES]],
        incidents=overview.incidents[:MOST_NOTICES],
        places=present.places,
        search={"text": text, "found": found, "count": count},
        now=time.time(),
        refresh_ms=1000 * REFRESH_S,
        nonce=nonce,
    )
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'nonce-{nonce}'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'"
    )
    return Reply(HTTPStatus.OK, "text/html; charset=utf-8", page.encode(), {"Content-Security-Policy": policy})
