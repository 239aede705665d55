"""Finds the header of a CSV file, and which column of reports holds what."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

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
}
_OUR_NAMES = {"ts", "ue", "serving", "cell", "rsrp"}

Slot = dict[str, int]  # the columns of one cell, by role


def plain_name(name: str) -> str:
    """`RSRP (dBm)` is `rsrp`, and `Serving_Cell` is `servingcell`."""
    return re.sub("[^a-z0-9]", "", _UNIT.sub("", name.lower()).strip().removeprefix("mr."))


def splittings(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each separator, with the names that it would cut the line into; the most names first."""
    if len(line) <= csv.field_size_limit():
        found = [(mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])) for mark in SEPARATORS]
        yield from sorted(found, key=lambda pair: -len(pair[1]))


@dataclass
class Layout:
    """Where a file of reports keeps each field."""

    separator: str
    names: list[str]
    own: dict[str, int] = field(default_factory=dict)
    serving: Slot = field(default_factory=dict)
    heard: dict[int | None, Slot] = field(default_factory=dict)  # by the number in their names
    doubled: str | None = None

    @property
    def wide(self) -> bool:
        """Whether a row is a whole report."""
        return None not in self.heard

    def lack(self) -> str | None:
        """Why the header will not do, if it will not."""
        if self.doubled:
            return f"two columns that mean {self.doubled!r}"
        if "ts" not in self.own:
            return "no column `ts`"
        if not _names_cell(self.serving):
            return "no column `serving`"
        for number, slot in self.heard.items():
            if not _names_cell(slot) or "rsrp" not in slot:
                return (
                    f"no column `{f'n{number}_' if number is not None else ''}{'cell' if 'rsrp' in slot else 'rsrp'}`"
                )
        if self.wide and "rsrp" not in self.serving:
            return "no column `serving_rsrp`" if self.heard else "no columns `cell` and `rsrp`"
        return None

    def known_columns(self) -> int:
        return len(self.own) + len(self.serving) + sum(map(len, self.heard.values()))


def layout_of(line: str) -> Layout:
    """The reading of a line as a header that knows the most columns."""
    layouts = (_layout(separator, names) for separator, names in splittings(line))
    return max(layouts, key=Layout.known_columns, default=Layout(",", []))


def _layout(separator: str, names: list[str]) -> Layout:
    layout = Layout(separator, names)
    plain = list(map(plain_name, names))
    # Our own name for a column wins over another that could mean the same, as `ts` does over `time`.
    for column in sorted(range(len(names)), key=lambda column: plain[column] not in _OUR_NAMES):
        if place := _place(layout, plain[column]):
            slot, role = place
            holder = slot.setdefault(role, column)
            if holder != column and (plain[holder] not in _OUR_NAMES or plain[holder] == plain[column]):
                layout.doubled = names[holder].strip()
    if "ts" not in layout.own and "date" in layout.own:
        layout.own["ts"] = layout.own.pop("date")
    # Beside numbered neighbours, a plain `cell` or `rsrp` is the serving cell's.
    if len(layout.heard) > 1:
        layout.serving = layout.heard.pop(None, {}) | layout.serving
    return layout


def _place(layout: Layout, name: str) -> tuple[Slot, str] | None:
    for role, pattern in _OWN.items():
        if re.fullmatch(pattern, name):
            return layout.own, role
    numbers = re.findall(r"\d{1,3}", name)
    words = re.sub(r"\d", "", name)
    if len(numbers) > 1 or words in ("", "s", "id", "name", "identity") or (words == "n" and not numbers):
        return None
    for role, pattern in _ROLES.items():
        if not numbers and re.fullmatch(_SERVING + pattern, words) and words != "ssrsrp":
            return layout.serving, role
        if re.fullmatch(_NEIGHBOUR + pattern, words):
            return layout.heard.setdefault(int(numbers[0]) if numbers else None, {}), role
    return None


def _names_cell(slot: Slot) -> bool:
    return "cell" in slot or "pci" in slot
