"""One run of `femtowatch maintain`."""

import asyncio
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path

import click
import orjson

from femtowatch.commands import output
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells, cells_edit
from femtowatch.feeds.sheets.cells_edit import Change
from femtowatch.report.model import moment, printable
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import PLANS_KEY, CellInfo, Inventory
from femtowatch.topics.plans import REASON_MARK, Window, duration_s, silence


@dataclass(frozen=True, slots=True)
class Run:
    names: Sequence[str]
    length: str | None
    until: str | None
    retire: bool
    relearn: bool
    end: bool
    lists: bool
    since: str | None
    reason: str
    may_add: bool
    to_kafka: bool
    feed: FeedSettings
    kafka: KafkaSettings

    def execute(self) -> None:
        if sum(map(bool, (self.length, self.until, self.retire, self.relearn, self.end, self.lists))) != 1:
            raise InputError("give one of --for, --until, --retire, --relearn, --end and --list")
        if not (self.names or self.lists):
            raise InputError("name the cells")
        inventory = cells.load(self.feed)
        names = list(dict.fromkeys(self.names))
        file = None if self.to_kafka else self.feed.cells
        since = math.floor(moment(self.since, "--from", inventory.zone, time.time()))
        if self.lists:
            if not file:
                asyncio.run(self._read_topic(inventory))
            return _list(inventory, names, since)
        changes, outcome = self._changes(inventory.zone, since)
        if file:
            changed = cells_edit.edit(Path(file), inventory.zone, names, changes, self.may_add, self.feed.encoding)
        else:
            changed = asyncio.run(self._publish(inventory, names, changes))
        place = file or catalog.CELLS.name(self.kafka.prefix)
        output.note(
            f"{', '.join(names)}: {outcome}. " + (f"Written to {place}." if changed else f"{place} needed no change.")
        )

    def _changes(self, zone: tzinfo, since: float) -> tuple[list[Change], str]:
        def spelled(ts: float) -> str:
            try:
                return datetime.fromtimestamp(ts, zone).isoformat(timespec="seconds")
            except (ValueError, OverflowError):
                raise InputError("that time is too far away") from None

        def cut_short(entry: str) -> str | None:
            when, mark, why = entry.partition(REASON_MARK)
            planned = silence(when, zone)
            if not isinstance(planned, Window) or not planned.start <= since < planned.end:
                return entry
            return f"{spelled(planned.start)}/{start}{mark}{why}" if since - planned.start >= 1 else None

        start = spelled(since)
        # In a file, `|` and `;` part one plan from the next.
        reason = (words := " ".join(re.sub("[|;]", ",", self.reason).split())) and REASON_MARK + words
        if self.end:
            changes = [Change(name, cut_short) for name in ("maintenance", "added_maintenance")]
            return [*changes, Change("retired", lambda entry: None)], f"in service from {start}"
        if self.retire:
            return [Change("retired", lambda entry: None, start + reason)], f"retired from {start}"
        if self.relearn:
            return [Change("power_change", added=start + reason)], f"learned again from {start}"
        try:
            until = since + duration_s(self.length) if self.length else moment(self.until, "--until", zone)
        except ValueError as error:
            raise InputError(f"--for {error}") from None
        if until < since + 1:
            raise InputError(f"the window must end after it starts, at {start}")
        change = Change("maintenance", added=f"{start}/{spelled(until)}{reason}")
        return [change], f"in maintenance from {start} to {spelled(until)}"

    async def _read_topic(self, inventory: Inventory) -> None:
        from femtowatch.streams.kafka import topic_admin
        from femtowatch.streams.kafka.reader import reading
        from femtowatch.streams.worker.shared import read_cells_topic

        plan = topic_admin.plan(catalog.CELLS, self.kafka)
        counts = await topic_admin.ensure(self.kafka, [plan])
        async with reading(self.kafka, plan.name, range(counts[plan.name])) as reader:
            await read_cells_topic(reader, inventory)

    async def _publish(self, inventory: Inventory, names: list[str], changes: list[Change]) -> bool:
        """A plan is added under a key of its own. One that the inventory holds is ended in the cell's own record."""
        from femtowatch.streams.kafka import client

        await self._read_topic(inventory)
        revisions = [change._replace(added=None) for change in changes]
        messages = []
        for cell in names:
            if cell not in inventory.cells and not self.may_add:
                if self.feed.cells:
                    raise InputError(cells_edit.unlisted(cell, inventory.cells, self.feed.cells))
                output.note(f"The topic has no record of {cell}. Check that the feed spells it so.")
            layers = (
                (PLANS_KEY + cell, inventory.added.get(cell), changes),
                (cell, inventory.cells.get(cell), revisions),
            )
            for key, info, edits in layers:
                if fields := _changed(info, edits):
                    value = orjson.dumps(inventory.records.get(key, {}) | {"cell": cell} | fields)
                    inventory.apply(key.encode(), value)
                    messages.append((catalog.CELLS.name(self.kafka.prefix), key.encode(), value))
        await client.send(self.kafka, messages)
        return bool(messages)


def _changed(info: CellInfo | None, changes: list[Change]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for change in changes:
        old = info.entries(change.column) if info else []
        if (new := change.of(old)) != old:
            fields[change.column] = next(iter(new), None) if change.column == "retired" else new
    return fields


def _list(inventory: Inventory, names: list[str], since: float) -> None:
    for cell in names or sorted(inventory.cells | inventory.added):
        for plan in inventory.plans(cell):
            if plan.ends > since:
                click.echo(printable(f"{cell}  {plan.kind}  {plan.when}  {plan.reason}".rstrip()))
