"""What an operator may tell about cells. Detection works with none of it."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import MAX_ID_CHARS, MAX_MESSAGE_BYTES
from femtowatch.topics.plans import REASON_MARK, Silence, Span, Window, duration_s, silence
from femtowatch.topics.times import seconds

# After a PCI, these mark a second cell that uses it: one found with no inventory, and one that the inventory lacks.
TWIN_MARK = "@"
UNLISTED_MARK = "~"

METRES_PER_DEGREE = 111_195.0  # of latitude, on a sphere of the mean radius of the Earth

PLAN_FIELDS = ("maintenance", "sleep", "power_change", "retired", "tolerate")
PLANS_KEY = "plans:"  # before a cell, on the cells topic: the key of the plans that `maintain` added
MAX_OTHER_COLUMNS = 32
_MISSPELT_SIMILARITY = 0.8  # one wrong letter in five

Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARS)]
Metres = Annotated[float, Meta(ge=-1e8, le=1e8)]


class CellInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """One row of the inventory."""

    cell: Text
    name: Text | None = None
    area: Text | None = None
    x_m: Metres | None = None
    y_m: Metres | None = None
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=180)] | None = None
    earfcn: Annotated[int, Meta(ge=0, le=3_279_165)] | None = None
    pci: Annotated[int, Meta(ge=0, le=1007)] | None = None
    eci: Annotated[int, Meta(ge=0, le=(1 << 63) - 1)] | None = None
    maintenance: tuple[str, ...] = ()  # planned silences, as `plans.silence` reads them
    sleep: tuple[str, ...] = ()
    power_change: tuple[float | str, ...] = ()
    retired: float | str | None = None
    tolerate: Text | None = None  # for how long a fault is only a warning
    added_maintenance: tuple[str, ...] = ()  # as `maintain` once wrote them to the cell's own record
    other: Annotated[dict[Text, Text], Meta(max_length=MAX_OTHER_COLUMNS)] = {}  # the operator's own columns

    def __hash__(self) -> int:
        return hash(self.cell)

    def __post_init__(self) -> None:
        if (self.x_m is None) != (self.y_m is None) or (self.lat is None) != (self.lon is None):
            raise ValueError("half a location: give both `x_m` and `y_m`, or both `lat` and `lon`")
        if self.tolerate:
            duration_s(self.tolerate)

    def described(self) -> dict[str, str | float]:
        """What an alarm tells of the cell: its name and place, and the operator's own columns."""
        own = {name: value for name in ("name", "area", "lat", "lon") if (value := getattr(self, name)) is not None}
        return own | {column: text for column, text in self.other.items() if column not in own}

    def entries(self, column: str) -> list[str]:
        """The plans of one kind, as written."""
        value = getattr(self, column)
        return list(map(str, value if isinstance(value, tuple) else () if value is None else [value]))

    def physical_names(self) -> tuple[str, ...]:
        """What a neighbour list may call it. A feed with PCIs and no carrier says carrier 0."""
        return () if self.pci is None else (f"{self.earfcn or 0}-{self.pci}", f"0-{self.pci}")

    def metres_from(self, other: "CellInfo") -> float | None:
        """None unless both have a location of one kind."""
        if self.x_m is not None and self.y_m is not None and other.x_m is not None and other.y_m is not None:
            return math.hypot(self.x_m - other.x_m, self.y_m - other.y_m)
        if self.lat is not None and self.lon is not None and other.lat is not None and other.lon is not None:
            east = math.remainder(self.lon - other.lon, 360) * math.cos(math.radians((self.lat + other.lat) / 2))
            return METRES_PER_DEGREE * math.hypot(east, self.lat - other.lat)
        return None


def check_spelling(unknown: Iterable[str], given: Iterable[str | None]) -> None:
    """Raises ValueError for an unknown name that is nearly a plan's: an ignored plan gives false alarms."""
    absent = {name.replace("_", ""): name for name in set(PLAN_FIELDS).difference(given)}
    for written in unknown:
        letters = re.sub("[^a-z]", "", written.lower())
        close = difflib.get_close_matches(letters, absent, 1, _MISSPELT_SIMILARITY)
        # Several foreign letters make another word, as `required` is beside `retired`.
        if close and len(set(letters) - set(close[0])) <= 1:
            raise ValueError(f"unknown field {written.strip()!r}; did you mean `{absent[close[0]]}`?")


class Plan(NamedTuple):
    kind: str  # `maintenance`, `sleep`, `power_change` or `retired`
    when: str  # as written
    reason: str
    silence: Silence | None  # of the first two kinds
    ts: float  # of the others

    @property
    def ends(self) -> float:
        if isinstance(self.silence, Window):
            return self.silence.end
        return self.ts if self.kind == "power_change" else math.inf


def plans_of(info: CellInfo, zone: tzinfo) -> list[Plan]:
    """Raises ValueError if one cannot be read."""
    plans = []
    for column in ("maintenance", "added_maintenance", "sleep", "power_change", "retired"):
        for entry in info.entries(column):
            when, _, reason = entry.partition(REASON_MARK)
            if column in ("power_change", "retired"):
                plans.append(Plan(column, when, reason, None, seconds(when, zone)))
            else:
                plans.append(Plan(column.removeprefix("added_"), when, reason, silence(when, zone), 0.0))
    return plans


@dataclass
class Inventory:
    """Shared by the stages of one process, and changed in place.

    It has two layers: the file's rows (`update`), and over them the fields that the cells topic gives (`apply`). So
    the result does not depend on which was read first. The plans that `maintain` puts on the topic are kept apart, in
    `added`: no record of the inventory erases them, and they make no cell listed.
    """

    cells: dict[str, CellInfo] = field(default_factory=dict)
    zone: tzinfo = UTC  # of planned times that name none
    revision: int = field(default=0, compare=False)  # rises on each change

    def __post_init__(self) -> None:
        self.added: dict[str, CellInfo] = {}
        self.records: dict[str, dict[str, Any]] = {}  # the topic's, by key
        self._rows = dict(self.cells)
        self._plans = {cell: plans for cell, info in self.cells.items() if (plans := self._checked(info))}
        # Each is made when it is first asked for.
        self._aliases: dict[str, list[CellInfo]] | None = None
        self._retirements: dict[str, float] | None = None
        self._power_changes: list[tuple[float, str]] | None = None

    def update(self, changes: Mapping[str, CellInfo | None]) -> None:
        """Set each cell's row, or delete it for None. All of the changes are made, or none."""
        self._set(self.cells, {cell: _overlaid(row, self.records.get(cell)) for cell, row in changes.items()})
        self._rows = {cell: row for cell, row in (self._rows | dict(changes)).items() if row}

    def _set(self, layer: dict[str, CellInfo], changes: Mapping[str, CellInfo | None]) -> None:
        changed = {cell: info for cell, info in changes.items() if info != layer.get(cell)}
        for info in changed.values():
            self._checked(info)
        for cell, info in changed.items():
            if info:
                layer[cell] = info
            else:
                del layer[cell]
            self._plans.pop(cell, None)
            if plans := self._checked(self.cells.get(cell)) + self._checked(self.added.get(cell)):
                self._plans[cell] = plans
        if changed:
            self.revision += 1
            self._aliases = self._retirements = self._power_changes = None

    def apply(self, key: bytes | None, value: bytes | None) -> None:
        """Take a record of the compacted topic. It replaces the last one of its key, and a tombstone deletes that."""
        if not key:
            raise InputError("an inventory record needs its cell as its key")
        if value and len(value) > MAX_MESSAGE_BYTES:
            raise InputError(f"an inventory record is larger than {MAX_MESSAGE_BYTES:,} bytes")
        try:
            name = key.decode()
            record = _record(value) if value else {}
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(f"bad inventory record: {error}") from None
        cell = (record or self.records.get(name, {})).get("cell", name)
        if name == cell:
            self._set(self.cells, {cell: _overlaid(self._rows.get(cell), record)})
        elif name == PLANS_KEY + cell:
            self._set(self.added, {cell: _overlaid(None, record)})
        else:
            raise InputError("the key of an inventory record is not its `cell`")
        if record:
            self.records[name] = record
        else:
            self.records.pop(name, None)

    def plans(self, cell: str) -> list[Plan]:
        return self._plans.get(cell, [])

    def named(self, name: str) -> list[CellInfo]:
        """The cells that a feed may mean by `name`: the one of that id or ECI, or all of that `<earfcn>-<pci>`."""
        if self._aliases is None:
            self._aliases = {}
            for info in self.cells.values():
                for alias in {info.cell, str(info.eci or info.cell), *info.physical_names()}:
                    self._aliases.setdefault(alias, []).append(info)
        return self._aliases.get(name, [])

    def may_serve(self, name: str, eci: int = 0) -> list[CellInfo]:
        """The cells that may be serving a report with this name and ECI."""
        return (self.named(str(eci)) if eci else []) or [info for info in self.named(name) if not (eci and info.eci)]

    def serving(self, name: str, eci: int = 0) -> CellInfo | None:
        """The cell that serves a report, if its ECI or its name leaves no doubt."""
        found = self.may_serve(name, eci)
        return found[0] if len(found) == 1 else None

    def supersedes(self, name: str) -> bool:
        """Whether `name` was made from a PCI whose cells are now listed, and so go by their own ids."""
        pci = name.partition(TWIN_MARK)[0]
        return name not in self.cells and any(pci in info.physical_names() for info in self.named(pci))

    def silence_excused_until(self, cell: str, since: float, now: float) -> float | None:
        """The end of the last planned silence of `cell` that overlaps `since` to `now`, if any does."""
        if (plans := self._plans.get(cell)) is None:
            return math.inf if TWIN_MARK in cell and self.supersedes(cell) else None
        ends = (plan.silence.end_of_last_begun(now) for plan in plans if plan.silence)
        return max((end for end in ends if end > since), default=None)

    def planned(self, cell: str, since: float, until: float) -> list[Span]:
        """When `cell` is off by plan, or retired: at least the spans that overlap this period."""
        spans = [span for plan in self.plans(cell) if plan.silence for span in plan.silence.spans(since, until)]
        return spans + [(plan.ts, math.inf) for plan in self.plans(cell) if plan.kind == "retired"]

    def retirements(self) -> dict[str, float]:
        """When each retired cell went out of service. The same object until the next change.

        A PCI that is listed counts as retired: the silence of a name that has been replaced is no outage.
        """
        if self._retirements is None:
            replaced = {name for info in self.cells.values() for name in info.physical_names()} - self.cells.keys()
            planned = {cell: ts for ts, cell in reversed(self._times("retired"))}
            self._retirements = dict.fromkeys(sorted(replaced), 0.0) | planned
        return self._retirements

    def power_changes(self) -> list[tuple[float, str]]:
        """The time and cell of each planned change of transmit power, in order. The same object until a change."""
        if self._power_changes is None:
            self._power_changes = self._times("power_change")
        return self._power_changes

    def _times(self, kind: str) -> list[tuple[float, str]]:
        return sorted((plan.ts, cell) for cell, plans in self._plans.items() for plan in plans if plan.kind == kind)

    def _checked(self, info: CellInfo | None) -> list[Plan]:
        if not info:
            return []
        try:
            return plans_of(info, self.zone)
        except ValueError as error:
            raise InputError(f"cell {info.cell!r}: {error}") from None


def _record(value: bytes) -> dict[str, Any]:
    """The known fields that a record gives, checked."""
    info = msgspec.json.decode(value, type=CellInfo)
    given = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
    check_spelling([name for name in given if name not in CellInfo.__struct_fields__], given)
    return {name: getattr(info, name) for name in given if name in CellInfo.__struct_fields__}


def _overlaid(row: CellInfo | None, record: dict[str, Any] | None) -> CellInfo | None:
    if not record:
        return row
    try:
        return CellInfo(**(msgspec.structs.asdict(row) if row else {}) | record)
    except ValueError as error:
        raise InputError(f"cell {record['cell']!r}: {error}") from None
