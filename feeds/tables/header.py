"""Finds the header of a table of reports, and which column holds what."""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from femtowatch.topics.errors import InputError

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100

_UNIT = re.compile(r"\(.*?\)|\[.*?\]")
_SERVING = "(?:serving|serv|sc|s|ltesc)(?:cell)?"
_NEIGHBOUR = "(?:neighbou?r|nbr?|nc|n|ltenc)?(?:cell)?"
_ROLES = {
    "cell": "(?:cell)?(?:id|identity|name)?",
    "rsrp": "(?:ss)?rsrp(?:dbm|index)?",
    "pci": "pci",
    "earfcn": "(?:e|nr)?arfcn",
}
_OWN = {
    "ts": "ts|time|timestamp|datetime|(?:ts|time|timestamp)(?:s|ms|utc)",
    "date": "date",
    "ue": "ue|ueid|phone|imsi|mmeues1apid",
    "area": "area",
    "eci": "eci|nci",
    "sensor": "sensor(?:id)?",
    "is_serving": "isserving(?:cell)?|isneighbou?r|(?:is)?neighbou?ring",
}
# Words that files use for other things too. They mean these only by `[columns]`, or in an app's own layout.
_ONLY_GIVEN = ("report", "enb")
_TECHNOLOGY = re.compile(r"(?:(serving)_|n(\d{1,3})_)?technology")
_GIVEN, _EXACT, _ALIAS = range(3)  # how a column got its meaning; the first beats the others

# Drive-test apps: the headers that mark an export, its `columns`, and whether they are all that it has about cells.
_APPS = [
    (  # Network Survey
        {"groupnumber", "servingcell"},
        {"ts": "devicetime", "ue": "deviceserialnumber", "report": "groupnumber", "is_serving": "servingcell"},
        False,
    ),
    (  # G-NetTrack
        {"level", "psc", "node"},
        {"serving_rsrp": "level", "serving_pci": "psc", "serving_earfcn": "arfcn", "serving_technology": "networktech"}
        | {"enb": "node", "eci": "cellid"}
        | {"n{}_rsrp": "nrxlev{}", "n{}_pci": "ncell{}", "n{}_earfcn": "narfcn{}", "n{}_technology": "ntech{}"},
        True,
    ),
    (  # Tower Collector
        {"measuredat", "neighboring", "psc"},
        {"ts": "measuredat", "ue": "device", "eci": "cellid", "technology": "nettype"}
        | {"pci": "psc", "earfcn": "arfcn", "rsrp": "rsrp"},
        True,
    ),
]

Slot = dict[str, int]  # the columns of one cell, by role
Owner = str | int | None  # "own", "serving" or the number of a cell heard
Meaning = tuple[Owner, str]  # with a role
Claims = dict[Meaning, list[tuple[int, int]]]  # for each, how and which columns have it


def plain_name(name: str) -> str:
    """`RSRP (dBm)` is `rsrp`, and `Serving_Cell` is `servingcell`."""
    return re.sub("[^a-z0-9]", "", _UNIT.sub("", name.lower()).strip().removeprefix("mr."))


def splittings(line: str) -> list[tuple[str, list[str]]]:
    """Each separator, with the names that it would cut the line into; the most names first."""
    lines = [line] if len(line) <= csv.field_size_limit() else []
    found = [(mark, next(csv.reader(lines, delimiter=mark, skipinitialspace=True), [])) for mark in SEPARATORS]
    return sorted(found, key=lambda pair: -len(pair[1]))


@dataclass
class Layout:
    """Where a table of reports keeps each field."""

    separator: str
    names: list[str]
    own: Slot
    serving: Slot
    heard: dict[Owner, Slot]  # by the number in their names
    fault: str | None
    of_scans: bool  # then `serving` is the sensor

    @property
    def wide(self) -> bool:
        """Whether a row is a whole report."""
        return None not in self.heard

    @property
    def slots(self) -> list[Slot]:
        return [self.own, self.serving, *self.heard.values()]

    @property
    def used(self) -> list[int]:
        return sorted({column for slot in self.slots for column in slot.values()})

    def lack(self) -> str | None:
        """Why the header will not do, if it will not."""
        if self.fault:
            return self.fault
        if "ts" not in self.own:
            return _no_column("own", "ts")
        if not _names_cell(self.serving) and (self.wide or "is_serving" not in self.own):
            return _no_column("serving", "cell")
        for number, slot in self.heard.items():
            if not _is_whole(slot):
                return _no_column(number, "cell" if "rsrp" in slot else "rsrp")
        if self.wide and "rsrp" not in self.serving and not (self.of_scans and self.heard):
            return _no_column("serving", "rsrp") if self.heard else _no_column(None, "cell` and no `rsrp")
        return None

    def described(self) -> str:
        shape = f"a row per report, with {len(self.heard)} neighbours" if self.wide else "a row per cell heard"
        used = self.used
        ignored = [name.strip() for column, name in enumerate(self.names) if column not in used and name.strip()]
        return shape + (f", ignoring {', '.join(ignored)}" if ignored else "")


def check_columns(given: Mapping[str, str]) -> None:
    """The keys of the `columns` setting must be our column names."""
    for ours in given:
        if not _given_meaning(ours):
            raise InputError(
                f'columns: {ours!r} is not one of our column names. Write ours on the left, as in n1_rsrp = "Dbm_2"'
            )


def layout_of(line: str, given: Mapping[str, str]) -> Layout:
    """The reading of a line as a header that knows the most columns."""
    layouts = (layout_of_names(names, given, separator) for separator, names in splittings(line))
    return max(layouts, key=lambda layout: len(layout.used))


def layout_of_names(names: list[str], given: Mapping[str, str], separator: str = ",") -> Layout:
    """`given` has the table's own header for some of our column names."""
    plain = list(map(plain_name, names))
    claims = _claims(names, plain, given)
    best = {meaning: min(found)[0] for meaning, found in claims.items()}
    _drop_strays(claims, best, plain, bool(given))
    slots: dict[Owner, Slot] = defaultdict(dict)
    fault = None
    for (owner, role), found in sorted(claims.items(), key=lambda claim: min(claim[1])[1]):
        columns = [column for how, column in found if how == best[owner, role]]
        slots[owner][role] = columns[0]
        if len(columns) > 1:
            both = " and ".join(repr(names[column].strip()) for column in columns[:2])
            fault = f"two columns that mean `{_our_name(owner, role)}`, {both}: choose one in [columns]"
    # A file in our own layout may lie beside those that `given` describes.
    if missing := [ours for ours in given if best.get(_given_meaning(ours), _ALIAS) == _ALIAS]:
        fault = f"no column {given[missing[0]]!r}, which [columns] gives for `{missing[0]}`"
    own = slots.pop("own", {})
    serving = slots.pop("serving", {})
    if "ts" not in own and "date" in own:
        own["ts"] = own.pop("date")
    sensor = own.pop("sensor", None)
    if of_scans := sensor is not None and not serving:
        serving = {"cell": sensor}
    # Beside numbered neighbours, a plain `cell` or `rsrp` is the serving cell's.
    if len(slots) > 1:
        serving = slots.pop(None, {}) | serving
    return Layout(separator, names, own, serving, slots, fault, of_scans)


def _claims(names: list[str], plain: list[str], given: Mapping[str, str]) -> Claims:
    """What each column may mean."""
    claims: Claims = defaultdict(list)
    app, app_names_cells = _app_columns(plain)
    app = {ours: header for ours, header in app.items() if header not in map(plain_name, given.values())}
    wanted = {_given_meaning(ours): header for ours, header in {**app, **given}.items()}
    taken = set()
    for meaning, header in wanted.items():
        same = [at for at, name in enumerate(names) if name.strip().casefold() == header.strip().casefold()]
        for column in same or [at for at, name in enumerate(plain) if name and name == plain_name(header)]:
            claims[meaning].append((_GIVEN, column))
            taken.add(column)
    for column, name in enumerate(plain):
        if column not in taken and (meaning := _meaning(name)) and (meaning[0] == "own" or not app_names_cells):
            claims[meaning].append((_EXACT if name == plain_name(_our_name(*meaning)) else _ALIAS, column))
    return claims


def _drop_strays(claims: Claims, best: dict[Meaning, int], plain: list[str], any_given: bool) -> None:
    """An export has many columns, and some only look like ours."""
    for owner in {owner for owner, _ in claims} - {"own"}:
        roles = {role: found[0][1] for (other, role), found in claims.items() if other == owner}
        if best.get((owner, "pci")) == _GIVEN and best.get((owner, "cell")) == _ALIAS:
            del claims[owner, "cell"]
        if owner == "serving" or _is_whole(roles) or any(best[owner, role] != _ALIAS for role in roles):
            continue
        # Beside the serving cell's level, a `CellID` or `PCI` with no level of its own says nothing of a neighbour.
        bare = owner is None and all(plain[column].startswith(("cell", "pci", "earfcn")) for column in roles.values())
        if any_given or (bare and ("serving", "rsrp") in claims):
            for role in roles:
                del claims[owner, role]


def _app_columns(plain: list[str]) -> tuple[dict[str, str], bool]:
    """The `columns` of a drive-test app's export, and whether they are all that it has about cells."""
    for marks, columns, names_cells in _APPS:
        if marks <= set(plain):
            numbers = re.findall(r"\bnrxlev(\d{1,3})\b", " ".join(plain)) or [""]
            return {ours.format(n): header.format(n) for ours, header in columns.items() for n in numbers}, names_cells
    return {}, False


def _given_meaning(ours: str) -> Any:
    """A `Meaning`, if `check_columns` lets it pass."""
    if match := _TECHNOLOGY.fullmatch(ours):
        return int(match[2]) if match[2] else match[1], "technology"
    return ("own", ours) if ours in _ONLY_GIVEN else _meaning(plain_name(ours))


def _meaning(name: str) -> Meaning | None:
    for role, pattern in _OWN.items():
        if re.fullmatch(pattern, name):
            return "own", role
    numbers = re.findall(r"\d{1,3}", name)
    words = re.sub(r"\d", "", name)
    if len(numbers) > 1 or words in ("", "s", "id", "name", "identity") or (words == "n" and not numbers):
        return None
    for role, pattern in _ROLES.items():
        if not numbers and re.fullmatch(_SERVING + pattern, words) and words != "ssrsrp":
            return "serving", role
        if re.fullmatch(_NEIGHBOUR + pattern, words):
            return int(numbers[0]) if numbers else None, role
    return None


def _our_name(owner: Owner, role: str) -> str:
    if owner == "serving":
        return "serving" if role == "cell" else f"serving_{role}"
    return f"n{owner}_{role}" if isinstance(owner, int) else role


def _no_column(owner: Owner, role: str) -> str:
    return f"no column `{_our_name(owner, role)}`: if it has another name, give that in [columns]"


def _names_cell(slot: Slot) -> bool:
    return "cell" in slot or "pci" in slot


def _is_whole(slot: Slot) -> bool:
    return _names_cell(slot) and "rsrp" in slot
