"""Reads a feed for a command: shows how far it is, and counts what it held."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, tzinfo
from typing import TYPE_CHECKING, TypeVar

from femtowatch.commands import output
from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.report.model import counted, local
from femtowatch.topics.pseudonyms import UNSTORED_KEY
from femtowatch.topics.times import zone_named

if TYPE_CHECKING:
    from femtowatch.simulator.truth import Stretch

Part = TypeVar("Part", files.Chunk, "Stretch")


class Tally:
    """The messages of a feed so far, from files or from a simulation."""

    zone: tzinfo = UTC
    reports = observations = 0

    def __str__(self) -> str:
        observations = f" and {counted(self.observations, 'observation')}" if self.observations else ""
        return counted(self.reports, "report") + observations

    def counting(self, label: str, parts: Iterable[Part]) -> Iterator[Part]:
        with output.progress(label) as show:
            for part in parts:
                self.reports += len(part.reports)
                self.observations += len(part.observations)
                yield part
                reached = f", {local(part.reports.ts[-1], zone=self.zone)}" if part.reports else ""
                show(part.progress, f"{self}{reached}")


class Reading(Tally):
    """The chunks of files, with what was left out of them."""

    def __init__(self, paths: Sequence[str], settings: FeedSettings, key: bytes = UNSTORED_KEY) -> None:
        self.feed = files.Feed(paths, settings, key)
        self.zone = zone_named(settings.zone)
        self.refusals = output.Refusals()
        self.dropped = Counter[str]()  # levels, by reason
        self.skipped = Counter[str]()  # files and reports that are no fault, by kind

    def __iter__(self) -> Iterator[files.Chunk]:
        for chunk in self.counting("Reading", self.feed.chunks()):
            self.refusals.add(*chunk.refusals)
            self.dropped.update(chunk.dropped)
            self.skipped.update(chunk.skipped)
            yield chunk
