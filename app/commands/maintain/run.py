"""One run of `femtowatch maintain`."""

import asyncio
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

import orjson

from femtowatch.commands import output
from femtowatch.commands.availability.run import moment
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells, cells_edit
from femtowatch.feeds.sheets.cells_edit import Change
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.plans import Window, silence
from femtowatch.topics.times import zone_named

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = r"(\d{1,4}(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?) *"


@dataclass(frozen=True, slots=True)
class Run:
    names: Sequence[str]
    length: str | None
    until: str | None
    retire: bool
    end: bool
    since: str | None
    may_add: bool
    to_kafka: bool
    feed: FeedSettings
    kafka: KafkaSettings

    def execute(self) -> None:
        if sum(map(bool, (self.length, self.until, self.retire, self.end))) != 1:
            raise InputError("give one of --for, --until, --retire and --end")
        zone = zone_named(self.feed.zone)
        names = list(dict.fromkeys(self.names))
        to_file = self.feed.cells and not self.to_kafka
        changes, outcome = self._changes(zone, "maintenance" if to_file else "added_maintenance")
        if self.feed.cells and to_file:
            place = self.feed.cells
            changed = cells_edit.edit(Path(self.feed.cells), zone, names, changes, self.may_add)
        else:
            place = catalog.CELLS.name(self.kafka.prefix)
            changed = asyncio.run(_publish(self.kafka, cells.load(self.feed), names, changes))
        output.note(
            f"{', '.join(names)}: {outcome}. " + (f"Written to {place}." if changed else f"{place} needed no change.")
        )

    def _changes(self, zone: tzinfo, column: str) -> tuple[list[Change], str]:
        def spelled(ts: float) -> str:
            try:
                return datetime.fromtimestamp(ts, zone).isoformat(timespec="seconds")
            except (ValueError, OverflowError):
                raise InputError("that time is too far away") from None

        def cut_short(entry: str) -> str | None:
            planned = silence(entry, zone)
            if not isinstance(planned, Window) or not planned.start <= since < planned.end:
                return entry
            return f"{spelled(planned.start)}/{spelled(since)}" if since - planned.start >= 1 else None

        since = math.floor(time.time() if self.since is None else moment(self.since, "--from", zone) or 0)
        if self.end:
            changes = [Change(name, cut_short) for name in ("maintenance", "added_maintenance")]
            return [*changes, Change("retired", lambda entry: None)], f"in service from {spelled(since)}"
        if self.retire:
            return [Change("retired", lambda entry: None, spelled(since))], f"retired from {spelled(since)}"
        until = since + _seconds(self.length) if self.length else moment(self.until, "--until", zone) or 0
        if until < since + 1:
            raise InputError(f"the window must end after it starts, at {spelled(since)}")
        change = Change(column, added=f"{spelled(since)}/{spelled(until)}")
        return [change], f"in maintenance from {spelled(since)} to {spelled(until)}"


def _seconds(text: str) -> float:
    if not re.fullmatch(f"(?:{_PART})+", text := text.strip().lower()):
        raise InputError(f"--for {text}: write a duration like 90m, 4h or 2d")
    return sum(float(number) * _UNITS_S[unit[0]] for number, unit in re.findall(_PART, text))


async def _publish(kafka: KafkaSettings, inventory: Inventory, names: list[str], changes: list[Change]) -> bool:
    """A record replaces the cell's last one, so it repeats that one's other fields."""
    from femtowatch.streams.kafka import client, topic_admin
    from femtowatch.streams.kafka.reader import reading

    plan = topic_admin.plan(catalog.CELLS, kafka)
    records = dict[bytes | None, bytes | None]()
    counts = await topic_admin.ensure(kafka, [plan])
    async with reading(kafka, plan.name, range(counts[plan.name])) as reader:
        async for _, record in reader.records():
            try:
                inventory.apply(record.key, record.value)
            except InputError:
                continue  # as the workers skip it
            records[record.key] = record.value
    messages = []
    for cell in names:
        key = cell.encode(errors="replace")
        fields = _changed(inventory, cell, changes)
        if fields:
            value = orjson.dumps(orjson.loads(records.get(key) or b"{}") | {"cell": cell} | fields)
            if cell not in inventory.cells:
                output.note(f"The topic had no record of {cell}. Check that the feed spells it so.")
            inventory.apply(key, value)
            messages.append((plan.name, key, value))
    await client.send(kafka, messages)
    return bool(messages)


def _changed(inventory: Inventory, cell: str, changes: list[Change]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for change in changes:
        value = getattr(inventory.cells.get(cell), change.column, None)
        old = [] if value is None else list(value) if isinstance(value, tuple) else [str(value)]
        if (new := change.of(old)) != old:
            fields[change.column] = next(iter(new), None) if change.column == "retired" else new
    return fields
