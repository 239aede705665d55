"""Alarms as ONAP VES 7.2.1 fault events and as 3GPP TS 28.532 notifications."""

from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson
import xxhash

from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

_SYSTEM = "femtowatch"


class _Fault(NamedTuple):
    condition: str
    problem: str
    severity: str
    alarm_type: str
    probable_cause: str  # of ITU-T X.733


_FAULTS = {
    "outage": _Fault("CellOutage", "The cell is off the air", "CRITICAL", "EQUIPMENT_ALARM", "transmitterFailure"),
    "degraded": _Fault(
        "CellDegraded",
        "The cell is heard well below its benchmark",
        "MINOR",
        "QUALITY_OF_SERVICE_ALARM",
        "performanceDegraded",
    ),
    "not_serving": _Fault(
        "CellNotServing",
        "The cell is heard, but serves none of its usual phones",
        "MAJOR",
        "COMMUNICATIONS_ALARM",
        "callEstablishmentError",
    ),
}


def ves(event: Event, inventory: Inventory | None = None) -> dict[str, Any] | None:
    """None for a notice. A clear has its raise's `eventId` and start, and the next `sequence`."""
    if event["event"] not in ("raised", "cleared"):
        return None
    fault, cleared = _FAULTS[event["kind"]], event["event"] == "cleared"
    header = {
        "version": "4.1",
        "vesEventListenerVersion": "7.2.1",
        "domain": "fault",
        "eventName": f"Fault_{_SYSTEM}_{fault.condition}",
        "eventId": event["id"],
        "sequence": int(cleared),
        "priority": "Normal" if cleared else "High" if event["kind"] == "outage" else "Medium",
        "reportingEntityName": _SYSTEM,
        "sourceName": event["cell"],
        "startEpochMicrosec": round(event["raised_at" if cleared else "ts"] * 1e6),
        "lastEpochMicrosec": round(event["ts"] * 1e6),
    }
    fields = {
        "faultFieldsVersion": "4.0",
        "alarmCondition": fault.condition,
        "eventSeverity": "NORMAL" if cleared else fault.severity,
        "eventSourceType": "other",
        "specificProblem": fault.problem,
        "vfStatus": "Active",
        "alarmAdditionalInformation": _details(event, inventory),
    }
    return {"event": {"commonEventHeader": header, "faultFields": fields}}


def ts28532(event: Event, inventory: Inventory | None = None) -> dict[str, Any] | None:
    """`notifyNewAlarm` or `notifyClearedAlarm`; None for a notice."""
    if event["event"] not in ("raised", "cleared"):
        return None
    fault, cleared = _FAULTS[event["kind"]], event["event"] == "cleared"
    notification = {
        "href": f"/SubNetwork={_SYSTEM}/ManagedElement={quote(event['cell'], safe='')}",
        # The same again on a replay, and within the integers that every JSON reader keeps exactly.
        "notificationId": 2 * (xxhash.xxh3_64_intdigest(event["id"].encode()) >> 12) + cleared,
        "notificationType": "notifyClearedAlarm" if cleared else "notifyNewAlarm",
        "eventTime": _iso(event["ts"]),
        "systemDN": f"SubNetwork={_SYSTEM}",
        "alarmId": event["id"],
        "alarmType": fault.alarm_type,
        "probableCause": fault.probable_cause,
        "perceivedSeverity": "CLEARED" if cleared else fault.severity,
    }
    if cleared:
        return notification
    return notification | {"specificProblem": fault.problem, "additionalInformation": _details(event, inventory)}


def _details(event: Event, inventory: Inventory | None) -> dict[str, str]:
    """VES allows only strings here."""
    details = {"cell": event["cell"], "incident": event.get("incident")}
    if event.get("last_heard") is not None:
        details["last_heard"] = _iso(event["last_heard"])
    if inventory and (info := inventory.cells.get(event["cell"])):
        details |= {"name": info.name, "area": info.area, "lat": info.lat, "lon": info.lon}
    return {
        name: value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        for name, value in (event.get("evidence", {}) | details).items()
        if value is not None
    }


def _iso(ts: float) -> str:
    return datetime.fromtimestamp(ts, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
