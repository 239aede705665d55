"""The live console and the API. Both only read the copies that the metrics hold."""

import heapq
import re
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec
import orjson

from femtowatch.api.cell_status import CellStatus, statuses
from femtowatch.availability import table as availability
from femtowatch.report import cell_lists, templates
from femtowatch.report.console import Console
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import Reply
from femtowatch.topics.errors import InputError

HISTORY_EVENTS = 1000

_CELL = "/api/cells/"
_HTML = "text/html; charset=utf-8"
_PATHS = re.compile(r"/(report|availability\.csv|api/(status|alarms|history|availability|cells(/.*)?))?")


def answer(metrics: Metrics, target: str) -> Reply | None:
    path, _, query = target.partition("?")
    if not _PATHS.fullmatch(path):
        return None
    try:
        kept = metrics.kept if path == "/" and "cell=" not in query else {}
        console = Console(metrics.present(), dict(parse_qsl(query)), path != "/report", kept)
        reply = _reply(metrics, path, console)
    except InputError as error:
        return _json({"error": str(error)}, HTTPStatus.BAD_REQUEST)
    return reply._replace(headers={"Femtowatch-Shows": console.overview.part or "all"})


def _reply(metrics: Metrics, path: str, console: Console) -> Reply:
    present = console.present
    overview = console.overview
    if path in ("/", "/report"):
        return Reply(HTTPStatus.OK, _HTML, templates.page(console).encode())
    if path == "/api/status":
        return _json(msgspec.to_builtins(overview))
    if present.status == "recovering" and not overview.has_cells:  # an empty list would mean that all is well
        return _json({"error": "recovering: ask again"}, HTTPStatus.SERVICE_UNAVAILABLE)
    if path == "/api/alarms":
        return _json(present.alarms)
    if path == "/api/history":
        return _json(_history(metrics, console))
    if path in ("/api/availability", "/availability.csv"):
        by = console.query.get("by", "cell")
        rows = availability.by_area(console.sums.cells) if by == "area" else console.sums.cells
        if path.endswith(".csv"):  # without the mark, Excel takes UTF-8 for another encoding
            return Reply(HTTPStatus.OK, "text/csv; charset=utf-8", availability.as_csv(rows, by).encode("utf-8-sig"))
        return _json({"from": console.period[0], "to": console.period[1], "rows": msgspec.to_builtins(rows)})
    if path == "/api/cells":
        cells = sorted((at for table in present.tables for at in statuses(table)), key=lambda at: at.cell)
        return _json([_described(status, console) for status in cells])
    if status := cell_lists.named(present.tables, unquote(path.removeprefix(_CELL))):
        alarms = [alarm for alarm in present.alarms if alarm["cell"] == status.cell]
        return _json(_described(status, console) | {"alarms": alarms})
    error = "no such cell" + (f" here, which shows only {overview.part}" if overview.part else "")
    return _json({"error": error}, HTTPStatus.NOT_FOUND)


def _history(metrics: Metrics, console: Console) -> list[orjson.Fragment]:
    """The newest events of the alarms and notices that overlap the period, in the order of their publication."""
    wanted = {episode.id for episode in console.episodes if console.query.get("cell") in (None, episode.cell)}
    events = heapq.merge(*(history.events.copy().items() for history in metrics.histories()), key=lambda at: at[1][0])
    lines = [orjson.Fragment(line) for line, (_, name) in events if name in wanted]
    return lines[max(len(lines) - console.number("limit", HISTORY_EVENTS), 0) :]


def _described(status: CellStatus, console: Console) -> dict[str, Any]:
    fields = msgspec.structs.asdict(status)
    if info := console.places.get(status.cell):
        fields["inventory"] = info.described() | ({} if info.x_m is None else {"x_m": info.x_m, "y_m": info.y_m})
    return fields


def _json(value: Any, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    return Reply(status, "application/json", orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE))
