"""Groups nearby cells that fail together, as in a power cut. No alarm waits for it."""

from collections.abc import Callable, Iterator
from itertools import islice

import xxhash

from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

TOGETHER_S = 60.0
NEARBY_M = 400.0
# Cells that the same phones hear are neighbours, unless only a macrocell's wide reach makes it look so.
NEARBY_WITH_WITNESS_M = 2_000.0

# These bound the work and the notices when a whole city goes dark.
_COMPARED_ALARMS = 512
_GROWTH_ALWAYS_TOLD = 64
_MAX_CELLS_TOLD = 2_000


class Incidents:
    """Sends `incident` when one opens or grows, and `incident_over` when its last alarm clears."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._alarms: dict[str, Event] = {}  # the open ones, oldest first, each with its `incident` or None
        self._incidents: dict[str, Event] = {}  # each with the ids of its open `alarms`, and the size last `told`

    def process(self, events: list[Event]) -> list[Event]:
        """The same events, with `incident` on those that belong to one, and the notices among them."""
        told: list[Event] = []
        for event in events:
            if event["event"] == "raised":
                told += self._raised(event)
            elif event["event"] == "cleared":
                told += self._cleared(event)
            else:
                told.append(event)
        return told

    def shift_times(self, by_s: float) -> None:
        """For a clock that goes back: later alarms are compared with the open ones as if it had not."""
        for alarm in self._alarms.values():
            alarm["ts"] += by_s
            alarm["since"] += by_s

    def keep_only(self, owns: Callable[[str], bool]) -> None:
        """An incident stays with the cell of its oldest open alarm, so that it ends once."""
        for name, incident in list(self._incidents.items()):
            own = [alarm for alarm in incident["alarms"] if owns(self._alarms[alarm]["cell"])]
            if next(iter(incident["alarms"])) in own:
                incident["alarms"] = dict.fromkeys(own)
            else:
                del self._incidents[name]
        self._alarms = {name: alarm for name, alarm in self._alarms.items() if owns(alarm["cell"])}

    def open_incidents(self) -> list[Event]:
        """A notice for each, whose `cells` are those that are still down."""
        return [
            _notice(incident, "incident", incident["ts"])
            | {"cells": [self._alarms[alarm]["cell"] for alarm in incident["alarms"]]}
            for incident in self._incidents.values()
        ]

    def _raised(self, event: Event) -> Iterator[Event]:
        alarm: Event = {name: event[name] for name in ("id", "ts", "cell", "kind")} | {
            "since": event["ts"] if event.get("last_heard") is None else event["last_heard"],
            "witnesses": [event["cell"], *event.get("evidence", {}).get("faps", ())],
            "incident": None,
        }
        recent = islice(reversed(self._alarms.values()), _COMPARED_ALARMS)
        fellows = [other for other in recent if self._together(alarm, other)][::-1]
        self._alarms[alarm["id"]] = alarm
        if not fellows:
            yield event
            return
        joined = {fellow["incident"] for fellow in fellows}
        incident, *absorbed = [known for known in self._incidents.values() if known["id"] in joined] or [
            self._open(fellows[0])
        ]
        yield event | {"incident": incident["id"]}
        for other in absorbed:
            fellows += [self._alarms[member] for member in self._incidents.pop(other["id"])["alarms"]]
            yield _notice(other, "incident_over", alarm["ts"]) | {"merged_into": incident["id"]}
        for member in (*fellows, alarm):
            self._join(member, incident)
        incident["ts"] = alarm["ts"]
        size = len(incident["cells"])
        if size <= _GROWTH_ALWAYS_TOLD or size >= 1.1 * incident["told"]:
            incident["told"] = size
            yield _notice(incident, "incident", alarm["ts"])

    def _cleared(self, event: Event) -> Iterator[Event]:
        alarm = self._alarms.pop(event["id"], None)
        if not alarm or not (incident := self._incidents.get(alarm["incident"])):
            yield event
            return
        yield event | {"incident": incident["id"]}
        del incident["alarms"][alarm["id"]]
        if not incident["alarms"]:
            yield _notice(self._incidents.pop(incident["id"]), "incident_over", event["ts"])

    def _open(self, first: Event) -> Event:
        name = xxhash.xxh3_64_hexdigest(f"incident\n{first['id']}".encode())
        incident = {"id": name, "since": first["ts"], "area": self._area(first), "alarms": {}, "cells": {}, "told": 0}
        self._incidents[name] = incident
        return incident

    def _join(self, alarm: Event, incident: Event) -> None:
        alarm["incident"] = incident["id"]
        incident["alarms"][alarm["id"]] = incident["cells"][alarm["cell"]] = None  # dicts as ordered sets
        incident["since"] = min(incident["since"], alarm["ts"])
        if self._area(alarm) != incident["area"]:
            incident["area"] = None

    def _area(self, alarm: Event) -> str | None:
        info = self._inventory.cells.get(alarm["cell"])
        return info.area if info else None

    def _together(self, alarm: Event, earlier: Event) -> bool:
        """Each failed between its last sighting and its alarm, so those two spans must nearly meet."""
        if alarm["kind"] != earlier["kind"] or alarm["cell"] == earlier["cell"]:
            return False
        # A degraded or sleeping cell is heard all along, so only the times of the alarms can be compared.
        slack_s = TOGETHER_S if alarm["kind"] == "outage" else 5 * TOGETHER_S
        if alarm["since"] > earlier["ts"] + slack_s:
            return False
        witnessed = not set(alarm["witnesses"]).isdisjoint(earlier["witnesses"])
        one, other = (self._inventory.cells.get(each["cell"]) for each in (alarm, earlier))
        if one and other and (metres := one.metres_from(other)) is not None:
            return metres <= (NEARBY_WITH_WITNESS_M if witnessed else NEARBY_M)
        return witnessed or bool(one and other and one.area and one.area == other.area)

    def snapshot(self) -> State:
        return {"open": pack([self._alarms, self._incidents])}

    def restore(self, state: State) -> None:
        self._alarms, self._incidents = unpack(state["open"])


def _notice(incident: Event, event: str, ts: float) -> Event:
    return {
        "id": incident["id"],
        "ts": ts,
        "event": event,
        "since": incident["since"],
        "area": incident["area"],
        "size": len(incident["cells"]),
        "cells": list(islice(incident["cells"], _MAX_CELLS_TOLD)),
    }
