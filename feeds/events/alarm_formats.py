"""Alarms and feed problems as ONAP VES 7.2.1 fault events and as 3GPP TS 28.532 notifications."""

from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson
import xxhash

from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

_SYSTEM = "femtowatch"
_ENDS = ("cleared", "feed_problem_over", "feed_resumed")
_PRIORITIES = {"CRITICAL": "High", "MAJOR": "Medium"}
_COPIED = ("cell", "incident", "recurring", "foreign", "code", "source", "summary")
_TIMES = ("last_heard", "expected_back", "tolerated_until")


class _Fault(NamedTuple):
    condition: str  # the name of the alert in Prometheus
    problem: str
    severity: str = "warning"  # unless the event has its own
    probable_cause: str = "CORRUPT_DATA"  # spelled as in TS 28.111
    alarm_type: str = "PROCESSING_ERROR_ALARM"


# By an alarm's `kind`, a feed problem's `code`, or a stall's `event`.
_FAULTS = {
    "outage": _Fault("CellOutage", "The cell is off the air", "critical", "TRANSMITTER_FAILURE", "EQUIPMENT_ALARM"),
    "degraded": _Fault(
        "CellDegraded",
        "The cell is heard well below its benchmark",
        "minor",
        "PERFORMANCE_DEGRADED",
        "QUALITY_OF_SERVICE_ALARM",
    ),
    "not_serving": _Fault(
        "CellNotServing",
        "The cell is heard, but serves none of its usual phones",
        "critical",
        "CALL_SETUP_FAILURE",
        "COMMUNICATIONS_ALARM",
    ),
    "clock": _Fault("FeedClockWrong", "A source gives wrong times", probable_cause="TIMING_PROBLEM"),
    "silent_source": _Fault("SourceSilent", "A site has stopped reporting", probable_cause="LOSS_OF_SIGNAL"),
    "neighbour_lists": _Fault("NeighbourListsChanged", "Reports list fewer or other neighbours"),
    "levels": _Fault("LevelsChanged", "Levels have shifted or are wrong"),
    "phone_ids": _Fault("PhoneIdsUnusable", "Ids do not identify phones"),
    "renamed": _Fault("CellsRenamed", "Cells have changed their ids"),
    "moved": _Fault("CellMoved", "A cell is among other neighbours"),
    "refused": _Fault("InputRefused", "Many messages cannot be used", "critical"),
    "capacity": _Fault("CapacityReached", "A limit is reached", "critical", "RESOURCE_AT_OR_NEARING_CAPACITY"),
} | dict.fromkeys(
    ("feed_stalled", "feed_resumed"),
    _Fault("FeedStalled", "The feed has stopped", "critical", "LOSS_OF_SIGNAL", "COMMUNICATIONS_ALARM"),
)


def ves(event: Event, inventory: Inventory | None = None) -> dict[str, Any] | None:
    """None for an incident. Later events have the first one's `eventId` and start, and the next `sequence`."""
    if not (fault := _fault(event)):
        return None
    ends = event["event"] in _ENDS
    severity = "NORMAL" if ends else event.get("severity", fault.severity).upper()
    header = {
        "version": "4.1",
        "vesEventListenerVersion": "7.2.1",
        "domain": "fault",
        "eventName": f"Fault_{_SYSTEM}_{fault.condition}",
        "eventId": event["id"],
        "sequence": event.get("revision", 0) + (2 if ends else 1),
        "priority": _PRIORITIES.get(severity, "Normal"),
        "reportingEntityName": _SYSTEM,
        "sourceName": event.get("cell") or event.get("source") or _SYSTEM,
        "startEpochMicrosec": round((event.get("raised_at") or event.get("since") or event["ts"]) * 1e6),
        "lastEpochMicrosec": round(event["ts"] * 1e6),
    }
    fields = {
        "faultFieldsVersion": "4.0",
        "alarmCondition": fault.condition,
        "eventSeverity": severity,
        "eventSourceType": "other",
        "specificProblem": fault.problem,
        "vfStatus": "Active",
        "alarmAdditionalInformation": _details(event, inventory),
    }
    return {"event": {"commonEventHeader": header, "faultFields": fields}}


def ts28532(event: Event, inventory: Inventory | None = None) -> dict[str, Any] | None:
    """`notifyNewAlarm`, `notifyChangedAlarm` or `notifyClearedAlarm`; None for an incident."""
    if not (fault := _fault(event)):
        return None
    ends = event["event"] in _ENDS
    changes = event["event"] == "changed"
    # A feed problem is no fault of the cell that it may name.
    element = f"/ManagedElement={quote(event['cell'], safe='')}" if "cell" in event else ""
    revision = event["revision"] if changes else 0
    notification = {
        "href": f"/SubNetwork={_SYSTEM}{element}",
        # The same again on a replay, and within the integers that every JSON reader keeps exactly.
        "notificationId": 2 * (xxhash.xxh3_64_intdigest(event["id"].encode(), seed=revision) >> 12) + ends,
        "notificationType": "notifyClearedAlarm" if ends else "notifyChangedAlarm" if changes else "notifyNewAlarm",
        "eventTime": _iso(event["ts"]),
        "systemDN": f"SubNetwork={_SYSTEM}",
        "alarmId": event["id"],
        "alarmType": fault.alarm_type,
        "probableCause": fault.probable_cause,
        "perceivedSeverity": "CLEARED" if ends else event.get("severity", fault.severity).upper(),
    }
    if ends or changes:
        return notification
    # A fault manager takes alarms of one object, cause and specific problem to be the same alarm.
    problem = f"{fault.problem}: {event['source']}" if "source" in event else fault.problem
    return notification | {"specificProblem": problem, "additionalInformation": _details(event, inventory)}


def _fault(event: Event) -> _Fault | None:
    return _FAULTS.get(event.get("kind") or event.get("code") or event["event"])


def _details(event: Event, inventory: Inventory | None) -> dict[str, str]:
    """VES allows only strings here. Where names clash, ours win over the inventory's columns."""
    info = inventory.cells.get(event.get("cell", "")) if inventory else None
    details = (info.described() if info else {}) | event.get("inventory", {}) | event.get("evidence", {})
    details |= {f"impact_{name}": value for name, value in event.get("impact", {}).items()}
    details |= {name: event[name] for name in _COPIED if name in event}
    details |= {name: _iso(event[name]) for name in _TIMES if event.get(name) is not None}
    return {
        name: value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        for name, value in details.items()
        if value is not None
    }


def _iso(ts: float) -> str:
    return datetime.fromtimestamp(ts, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
