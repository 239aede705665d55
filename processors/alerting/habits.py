"""Recognises a cell that is off at the same time each night. Its alarm is marked, and never hidden or delayed."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.state.protocol import State
from femtowatch.topics.messages import Event

DAY_S = 86_400.0
DAYS = 4  # looked back on, so that a weekend does not break a habit
SAME_START_S = 1800.0
SAME_END_S = 7200.0  # looser, since an alarm clears only when a phone comes by
GRACE_S = 1800.0  # of running feed after the usual time, before the alarm is raised in full

_LONGEST_DOUBT_S = 6 * 3600.0  # between the last sighting and the alarm
_STALL_S = 600.0
_MOST_SPELLS = 32  # of one cell


class _Spell(msgspec.Struct, array_like=True):
    """An alarm, whose fault began between `heard` and `raised`."""

    kind: str
    heard: float
    raised: float
    cleared: float = 0.0


class _Ledger(msgspec.Struct):
    past: dict[str, list[_Spell]] = {}  # by cell, the longest undisturbed first
    open: dict[str, _Spell] = {}  # by alarm id, as are the rest
    marks: dict[str, Event] = {}
    expected: dict[str, tuple[float, Event]] = {}  # when a recurring alarm is to be raised in full
    clock: float = 0.0


class Habits:
    """An alarm is `recurring` if two of the last four days had one like it, which cleared at about the same time.

    If it has not cleared half an hour after `expected_back`, it is raised again with the same id, as `overdue`.
    """

    def __init__(self) -> None:
        self._ledger = _Ledger()

    def process(self, events: list[Event], stamps: NDArray[np.float64]) -> list[Event]:
        """The same events, marked, and the overdue ones among them. `stamps` are of the rows that decided them."""
        told: list[Event] = []
        for event in events:
            passed = int(np.searchsorted(stamps, event["ts"]))
            told += self._overdue(stamps[:passed])
            stamps = stamps[passed:]
            handle = {"raised": self._raised, "cleared": self._cleared}.get(event["event"])
            told.append(handle(event) if handle else event)
        return [*told, *self._overdue(stamps)]

    def marked(self, alarms: list[Event]) -> list[Event]:
        """Open alarms, as they were last raised."""
        return [alarm | self._ledger.marks.get(alarm["id"], {}) for alarm in alarms]

    def keep_only(self, owns: Callable[[str], bool], open_ids: Collection[str]) -> None:
        ledger = self._ledger
        ledger.past = {cell: spells for cell, spells in ledger.past.items() if owns(cell)}
        for by_id in (ledger.open, ledger.marks, ledger.expected):
            for name in by_id.keys() - open_ids:
                del by_id[name]

    def shift_times(self, by_s: float) -> None:
        ledger = self._ledger
        ledger.clock += by_s
        ledger.expected = {name: (due + by_s, alarm) for name, (due, alarm) in ledger.expected.items()}
        for spell in (*ledger.open.values(), *(spell for spells in ledger.past.values() for spell in spells)):
            spell.heard = spell.heard + by_s
            spell.raised = spell.raised + by_s
            spell.cleared = spell.cleared + by_s

    def snapshot(self) -> State:
        """Empty until the first alarm."""
        ledger = self._ledger
        return {"ledger": np.frombuffer(msgspec.json.encode(ledger), np.uint8)} if ledger.open or ledger.past else {}

    def restore(self, state: State) -> None:
        self._ledger = msgspec.json.decode(state["ledger"].tobytes(), type=_Ledger) if state else _Ledger()

    def _raised(self, alarm: Event) -> Event:
        ledger = self._ledger
        now = alarm["ts"]
        heard = max(alarm.get("last_heard") or now, now - _LONGEST_DOUBT_S)
        spell = ledger.open[alarm["id"]] = _Spell(alarm["kind"], heard, now)
        if (back := _usual_end(spell, ledger.past.get(alarm["cell"], []))) is None:
            return alarm
        marks = ledger.marks[alarm["id"]] = {"recurring": True, "expected_back": round(back, 3)}
        ledger.expected[alarm["id"]] = back + GRACE_S, alarm
        ledger.clock = now
        return alarm | marks

    def _cleared(self, alarm: Event) -> Event:
        ledger = self._ledger
        now = alarm["ts"]
        ledger.expected.pop(alarm["id"], None)
        if spell := ledger.open.pop(alarm["id"], None):
            spell.cleared = now
            ledger.past[alarm["cell"]] = [*ledger.past.pop(alarm["cell"], []), spell][-_MOST_SPELLS:]
            while ledger.past[oldest := next(iter(ledger.past))][-1].cleared < now - (DAYS + 1) * DAY_S:
                del ledger.past[oldest]
        return alarm | ledger.marks.pop(alarm["id"], {}) | {"ts": now}

    def _overdue(self, stamps: NDArray[np.float64]) -> Iterator[Event]:
        """A stalled feed could not show the cell's return, so the grace starts again when it resumes."""
        ledger = self._ledger
        if not len(stamps):
            return
        clock = ledger.clock
        ledger.clock = float(stamps[-1])
        if not ledger.expected:
            return
        resumed = stamps[np.diff(stamps, prepend=clock) > _STALL_S].tolist()
        found = []
        for name, (due, alarm) in list(ledger.expected.items()):
            for ts in resumed:
                if np.searchsorted(stamps, due) >= np.searchsorted(stamps, ts):
                    due = max(due, ts + GRACE_S)
            ledger.expected[name] = due, alarm
            if due <= ledger.clock:
                del ledger.expected[name]
                now = float(stamps[np.searchsorted(stamps, due)])
                ledger.marks[name] |= {"ts": now, "raised_at": alarm["ts"], "recurring": False, "overdue": True}
                found.append(alarm | ledger.marks[name])
        yield from sorted(found, key=lambda alarm: alarm["ts"])


def _usual_end(spell: _Spell, past: list[_Spell]) -> float | None:
    """The latest time today at which earlier spells like this one ended, if another day's ended near it."""
    ends: dict[int, float] = {}
    for days in range(1, DAYS + 1):
        for old in past:
            heard, raised, cleared = (ts + days * DAY_S for ts in (old.heard, old.raised, old.cleared))
            meets = heard - SAME_START_S <= spell.raised and spell.heard <= raised + SAME_START_S
            if old.kind == spell.kind and meets and spell.raised < cleared < spell.heard + DAY_S:
                ends[days] = cleared
    latest = sorted(ends.values(), reverse=True)
    return next((end for end, other in pairwise(latest) if end - other <= SAME_END_S), None)
