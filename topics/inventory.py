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
from femtowatch.topics.plans import Silence, Span, duration_s, silence
from femtowatch.topics.times import seconds

# After a PCI, these mark a second cell that uses it: one found with no inventory, and one that the inventory lacks.
TWIN_MARK = "@"
UNLISTED_MARK = "~"

METRES_PER_DEGREE = 111_195.0  # of latitude, on a sphere of the mean radius of the Earth

PLAN_FIELDS = ("maintenance", "sleep", "power_change", "retired", "tolerate")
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
    added_maintenance: tuple[str, ...] = ()  # on the topic, where `maintenance` would hide the file's windows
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


class Plans(NamedTuple):
    silences: list[Silence]
    power_changes: list[float]
    retired: float | None


def plans_of(info: CellInfo, zone: tzinfo) -> Plans | None:
    """Raises ValueError if one cannot be read."""
    silences = (*info.maintenance, *info.added_maintenance, *info.sleep)
    if not (silences or info.power_change) and info.retired is None:
        return None
    return Plans(
        [silence(text, zone) for text in silences],
        [seconds(when, zone) for when in info.power_change],
        None if info.retired is None else seconds(info.retired, zone),
    )


@dataclass
class Inventory:
    """Shared by the stages of one process, and changed in place.

    It has two layers: the file's rows (`update`), and over them the fields that the cells topic gives (`apply`). So
    the result does not depend on which was read first.
    """

    cells: dict[str, CellInfo] = field(default_factory=dict)
    zone: tzinfo = UTC  # of planned times that name none
    revision: int = field(default=0, compare=False)  # rises on each change

    def __post_init__(self) -> None:
        self._rows = dict(self.cells)
        self._records: dict[str, dict[str, Any]] = {}
        self._plans = {cell: plans for cell, info in self.cells.items() if (plans := self._checked(info))}
        # Each is made when it is first asked for.
        self._aliases: dict[str, list[CellInfo]] | None = None
        self._retirements: dict[str, float] | None = None
        self._power_changes: list[tuple[float, str]] | None = None

    def update(self, changes: Mapping[str, CellInfo | None]) -> None:
        """Set each cell's row, or delete it for None. All of the changes are made, or none."""
        self._set({cell: _overlaid(row, self._records.get(cell)) for cell, row in changes.items()})
        self._rows = {cell: row for cell, row in (self._rows | dict(changes)).items() if row}

    def _set(self, changes: Mapping[str, CellInfo | None]) -> None:
        changed = {cell: info for cell, info in changes.items() if info != self.cells.get(cell)}
        plans = {cell: self._checked(info) for cell, info in changed.items() if info}
        for cell, info in changed.items():
            if info:
                self.cells[cell] = info
            else:
                del self.cells[cell]
            if planned := plans.get(cell):
                self._plans[cell] = planned
            else:
                self._plans.pop(cell, None)
        if changed:
            self.revision += 1
            self._aliases = self._retirements = self._power_changes = None

    def apply(self, key: bytes | None, value: bytes | None) -> None:
        """Take a record of the compacted topic. It replaces the cell's last record, and a tombstone deletes that."""
        if not key:
            raise InputError("an inventory record needs its cell as its key")
        if value and len(value) > MAX_MESSAGE_BYTES:
            raise InputError(f"an inventory record is larger than {MAX_MESSAGE_BYTES:,} bytes")
        try:
            cell = key.decode()
            record = _record(value) if value else None
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(f"bad inventory record: {error}") from None
        if record and record["cell"] != cell:
            raise InputError("the key of an inventory record is not its `cell`")
        self._set({cell: _overlaid(self._rows.get(cell), record)})
        if record:
            self._records[cell] = record
        else:
            self._records.pop(cell, None)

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
        ends = (planned.end_of_last_begun(now) for planned in plans.silences)
        return max((end for end in ends if end > since), default=None)

    def planned(self, cell: str, since: float, until: float) -> list[Span]:
        """When `cell` is off by plan, or retired: at least the spans that overlap this period."""
        if (plans := self._plans.get(cell)) is None:
            return []
        retired = [] if plans.retired is None else [(plans.retired, math.inf)]
        return [span for planned in plans.silences for span in planned.spans(since, until)] + retired

    def retirements(self) -> dict[str, float]:
        """When each retired cell went out of service. The same object until the next change.

        A PCI that is listed counts as retired: the silence of a name that has been replaced is no outage.
        """
        if self._retirements is None:
            replaced = {name for info in self.cells.values() for name in info.physical_names()} - self.cells.keys()
            planned = {cell: plan.retired for cell, plan in self._plans.items() if plan.retired is not None}
            self._retirements = dict.fromkeys(sorted(replaced), 0.0) | planned
        return self._retirements

    def power_changes(self) -> list[tuple[float, str]]:
        """The time and cell of each planned change of transmit power, in order. The same object until a change."""
        if self._power_changes is None:
            self._power_changes = sorted((ts, cell) for cell, plan in self._plans.items() for ts in plan.power_changes)
        return self._power_changes

    def _checked(self, info: CellInfo) -> Plans | None:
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
