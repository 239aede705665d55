"""Gives each alarm its impact and severity, and keeps them up to date while it is open. No alarm is hidden or delayed.

Open alarms are reviewed every quarter of an hour of event time, and in the minute after any alarm is raised or cleared
or a `warning` runs out. A review sends `changed` for each alarm whose severity is no longer the one last sent.
"""

import math
from collections.abc import Iterator
from typing import get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.alerting.habits import Spell, remember, usual_end
from femtowatch.processors.impact.severity import Severity, impact, severity
from femtowatch.processors.impact.stage import Impact
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.plans import duration_s

GRACE_S = 1800.0  # in which a cell may show that it is back: after its usual time, or after a stall
_REVIEW_S = 900.0
_SOONEST_S = 60.0
_STALL_S = 600.0
_SHORTEST_LULL_S = 3600.0  # a severity that would be back so soon is not lowered, since its return would page again
_RANKS = get_args(Severity)
# A fault began between the cell's last sighting and its alarm. These bound that span where few phones hear the cell.
_HABIT_DOUBT_S = 6 * 3600.0
_TOLERATED_DOUBT_S = 3600.0


class _Open(msgspec.Struct):
    spell: Spell
    added: Event  # to the decider's alarm, as last sent
    grace_until: float = 0.0  # set once, if a stall hid the end of its time as a `warning`


class _Ledger(msgspec.Struct):
    past: dict[str, list[Spell]] = {}  # by cell
    open: dict[str, _Open] = {}  # by alarm id
    review_at: float = 0.0


class OpenAlarms:
    def __init__(self, usual: Impact, inventory: Inventory, only_listed: bool = False) -> None:
        self._usual = usual
        self._inventory = inventory
        self._only_listed = only_listed
        self._ledger = _Ledger()
        self._alarms: dict[str, Event] = {}  # by id, as the decider raised them; it stores them too

    def process(self, events: list[Event], stamps: NDArray[np.float64]) -> list[Event]:
        """The same events, described, and the `changed` ones among them. `stamps` are of the rows that decided them."""
        sent: list[Event] = []
        for event in events:
            sent += self._reviews(stamps, event["ts"])
            if handle := {"raised": self._raised, "cleared": self._cleared}.get(event["event"]):
                event = handle(event)
            sent.append(event)
        return [*sent, *self._reviews(stamps, math.inf)]

    def open(self) -> list[Event]:
        """Each as a `raised` event with its first `ts`, and its present severity."""
        return [alarm | self._ledger.open[name].added for name, alarm in self._alarms.items()]

    def adopt(self, alarms: list[Event]) -> None:
        """After `restore`, take the decider's open alarms. One that was stored with no impact has an unknown one."""
        self._alarms = {alarm["id"]: alarm for alarm in alarms}
        stored = self._ledger.open
        unknown = {"severity": "critical", "impact": impact(None, None)}
        self._ledger.open = {}
        for name, alarm in self._alarms.items():
            self._ledger.open[name] = stored.get(name) or _Open(self._spell(alarm), unknown)
            self._usual.follow(alarm)

    def shift_times(self, by_s: float) -> None:
        ledger = self._ledger
        ledger.review_at += by_s
        for entry in ledger.open.values():
            entry.grace_until = entry.grace_until and entry.grace_until + by_s
        for spells in (*ledger.past.values(), [entry.spell for entry in ledger.open.values()]):
            for spell in spells:
                spell.heard += by_s
                spell.raised += by_s
                spell.cleared = spell.cleared and spell.cleared + by_s

    def snapshot(self) -> State:
        return {"ledger": pack(msgspec.to_builtins(self._ledger))}

    def restore(self, state: State) -> None:
        self._ledger = msgspec.convert(unpack(state["ledger"]), _Ledger)

    def _spell(self, alarm: Event) -> Spell:
        now = alarm["ts"]
        began = alarm["last_heard"] if alarm["kind"] == "outage" else alarm["evidence"].get("since")
        spell = Spell(alarm["kind"], max(began or now, now - _HABIT_DOUBT_S), now, 0.0)
        spell.cleared = usual_end(spell, self._ledger.past.get(alarm["cell"], []))
        return spell

    def _raised(self, alarm: Event) -> Event:
        entry = _Open(self._spell(alarm), {"foreign": True})
        if "incident" in alarm:  # the decider does not store it
            entry.added["incident"] = alarm["incident"]
        self._ledger.review_at = min(self._ledger.review_at if self._alarms else math.inf, _next(alarm["ts"]))
        self._ledger.open[alarm["id"]] = entry
        self._alarms[alarm["id"]] = alarm
        self._usual.follow(alarm)
        entry.added = self._assessed(alarm, entry, alarm["ts"])
        return alarm | entry.added

    def _cleared(self, alarm: Event) -> Event:
        """A clear says the same as the last event of its alarm."""
        ledger = self._ledger
        if not self._alarms.pop(alarm["id"], None):
            return alarm
        entry = ledger.open.pop(alarm["id"])
        entry.spell.cleared = alarm["ts"]
        remember(ledger.past, alarm["cell"], entry.spell)
        self._usual.follow(alarm)
        ledger.review_at = min(ledger.review_at, _next(alarm["ts"]))
        entry.added.pop("incident", None)  # the clear has its own, since incidents merge
        return alarm | entry.added

    def _reviews(self, stamps: NDArray[np.float64], until: float) -> Iterator[Event]:
        """Each is at the first row that is due, so that it does not matter how the rows are cut into batches."""
        ledger = self._ledger
        while self._alarms and len(due := stamps[stamps.searchsorted(ledger.review_at) :]) and due[0] <= until:
            now = float(due[0])
            has_stalled = now > ledger.review_at + _STALL_S
            ledger.review_at = _next(now, _REVIEW_S)
            for name, alarm in self._alarms.items():
                entry = ledger.open[name]
                ends = self._warning_until(alarm["cell"], entry)
                was_warning = entry.added["severity"] == "warning"
                if has_stalled and was_warning and ends < now + GRACE_S and not entry.grace_until:
                    ends = entry.grace_until = now + GRACE_S
                if ends > now:
                    ledger.review_at = min(ledger.review_at, _next(ends))
                added = self._assessed(alarm, entry, now)
                sent = entry.added["severity"]
                is_lower = _RANKS.index(added["severity"]) > _RANKS.index(sent)
                if is_lower and self._assessed(alarm, entry, now + _SHORTEST_LULL_S)["severity"] == sent:
                    continue
                if added["severity"] != sent:
                    entry.added = added | {"revision": entry.added.get("revision", 0) + 1}
                    yield alarm | entry.added | {"ts": now, "event": "changed", "raised_at": alarm["ts"]}

    def _warning_until(self, cell: str, entry: _Open) -> float:
        """When the fault may wait no longer. The user's `tolerate` overrules what was learned of the cell's nights."""
        spell = entry.spell
        if (info := self._inventory.cells.get(cell)) and info.tolerate:
            until = max(spell.heard, spell.raised - _TOLERATED_DOUBT_S) + duration_s(info.tolerate)
        else:
            until = spell.cleared + GRACE_S
        return max(until, entry.grace_until)

    def _assessed(self, alarm: Event, entry: _Open, now: float) -> Event:
        """What is added to the alarm now. A cell that was ours when its alarm was raised never becomes foreign."""
        cell = alarm["cell"]
        info = self._inventory.cells.get(cell)
        found = self._usual.of(cell, now)
        until = self._warning_until(cell, entry)
        may_wait = now < until
        is_foreign = not info and (self._only_listed or (entry.added.get("foreign") and self._usual.is_foreign(cell)))
        added = {
            "severity": "warning" if may_wait or is_foreign else severity(alarm["kind"], found),
            "impact": found,
            "inventory": info and info.described(),
            "incident": entry.added.get("incident"),
            "foreign": is_foreign,
            "tolerated_until": info and info.tolerate and round(until, 3),
            "expected_back": entry.spell.cleared,
        }
        added = {name: value for name, value in added.items() if value}
        if entry.spell.cleared:
            added |= {"recurring": True} if may_wait else {"recurring": False, "overdue": True}
        return added


def _next(ts: float, step_s: float = _SOONEST_S) -> float:
    return (ts // step_s + 1) * step_s
