"""The Python API: reports in, alarms out."""

import math
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, Self

from femtowatch.api import evidence
from femtowatch.api.cell_status import CellStatus as CellStatus
from femtowatch.api.cell_status import statuses
from femtowatch.api.intake import Intake, paths_in
from femtowatch.api.tidy import CellStates, Events, Evidence
from femtowatch.commands.options import build_settings
from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells as inventories
from femtowatch.feeds.tables import frames
from femtowatch.processors.pipeline.steps import Steps
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import moment
from femtowatch.streams.local import Pipeline
from femtowatch.streams.state_file import StateFile
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event, Observation, Report, Scan, TotalPower
from femtowatch.topics.pseudonyms import new_key
from femtowatch.topics.refusals import Refusal

_OPTION = re.compile(r"--(unit|time-format)(?: (?!out)([a-z-]+))?")


class DataFrame(Protocol):
    """Of pandas or Polars."""

    @property
    def columns(self) -> Any: ...


Message = Mapping[str, Any] | Report | Observation | Scan | TotalPower | bytes | str
Messages = Message | Iterable[Message] | DataFrame
Paths = str | PathLike[str] | list[str | PathLike[str]]


class Detector:
    """The whole pipeline in this process. It is not thread-safe.

    >>> detector = Detector(false_alarms_per_cell_day=0.001)
    >>> detector.process({"ts": 1767272400.1, "ue": "ue-17", "serving": "fap-7", "rsrp": {"fap-7": -81}})
    []

    `cells` is an inventory file. `on_refusal` is called with each bad message or row, and the others go on; without
    it, a bad one raises InputError and nothing of that call is used. Files are read as `detect` reads them, so their
    bad lines give a warning instead. The other keywords are settings, of the feed too: `unit`, `zone`, `time_format`,
    `columns`, `preset` and `mapping`.
    """

    def __init__(
        self,
        *,
        cells: str | PathLike[str] | None = None,
        on_refusal: Callable[[Refusal], object] | None = None,
        **settings: Any,
    ) -> None:
        settings["cells"] = str(cells) if cells else None
        self._feed, detector, sensing = build_settings(settings, FeedSettings, DetectorSettings, SensingSettings)
        self._inventory = inventories.load(self._feed)
        self._pipeline = Pipeline(detector, sensing, self._inventory)
        self._on_refusal = on_refusal
        self._use_key(new_key())
        # Arrival counts only the time between calls, so that slow processing does not look like a pause in the feed.
        self._arrival_s = 0.0
        self._returned_at = time.monotonic()

    @classmethod
    def load(cls, path: str | PathLike[str], **settings: Any) -> Self:
        """Go on from what `save`, or `femtowatch detect --state`, wrote. Takes the constructor's keywords."""
        detector = cls(**settings)
        state = StateFile(Path(path))
        if not state.load(detector._pipeline):
            raise InputError(f"{path}: no such file")
        detector._use_key(state.key)
        return detector

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state to `path`, and the key of its phone pseudonyms to `<path>.key`."""
        StateFile(Path(path), self._key).save(self._pipeline)

    def process(self, reports: Messages | Paths = (), observations: Messages = ()) -> Events:
        """Take the next stretch of the feed. Returns the alarms and notices that it decides.

        `reports` is one message or many, as dicts or JSON, in order of arrival; or a DataFrame, in any order; or paths.
        How a feed is cut into calls changes no alarm.
        """
        self._arrival_s += time.monotonic() - self._returned_at
        try:
            return self._events(self._process(reports, observations))
        except InputError as error:
            raise InputError(_OPTION.sub(_as_keyword, str(error))) from None
        finally:
            self._returned_at = time.monotonic()

    def flush(self) -> Events:
        """In a live job, when no input is waiting: decide on the messages that have been held back long enough."""
        return self._events(self._pipeline.idle(time.monotonic() - self._returned_at))

    def finish(self) -> Events:
        """At the end of a feed: decide on the last few messages, which may wait for their clock to be confirmed."""
        return self._events(self._pipeline.finish())

    def cells(self) -> CellStates:
        """Each cell's state, and how soon an outage of it would be noticed."""
        self._pipeline.unreturned += self._pipeline.start()
        return CellStates(statuses(self._pipeline.cells()))

    def open_alarms(self) -> Events:
        """The `raised` events that have not been cleared."""
        self._pipeline.unreturned += self._pipeline.start()
        return Events(self._pipeline.open_alarms())

    def open_problems(self) -> Events:
        """The `feed_problem` notices that are not over."""
        return Events(self._pipeline.open_problems())

    def explain(self, cell: str, reports: Messages | Paths, since: Any = None, until: Any = None) -> Evidence:
        """Process a feed to its end, and give the cell's state and evidence through it, as `femtowatch explain` plots.

        `since` and `until` are Unix seconds, texts or datetimes. The feed's events come back from the next call.
        """
        zone = self._inventory.zone
        since = moment(since and str(since), "since", zone, -math.inf)
        until = moment(until and str(until), "until", zone, math.inf)
        rows = evidence.follow(self._pipeline.mbs, cell, since, until)
        try:
            self._pipeline.unreturned = self.process(reports) + self.finish()
        finally:
            self._pipeline.mbs.steps = Steps()
        return rows

    def _events(self, events: list[Event]) -> Events:
        events = self._pipeline.take_unreturned() + events
        self._pipeline.history.add(events)
        return Events(events)

    def _process(self, reports: Any, observations: Any) -> list[Event]:
        if type(observations) is not tuple and frames.library_of(observations):
            observations = frames.messages(observations) or self._scans_in(observations)
        sensed = self._intake.observations(observations) if observations else []
        if type(reports) is not dict:
            if paths := paths_in(reports):
                self._pipeline.unreturned += self._pipeline.push(None, sensed, self._arrival_s)
                self._read(paths)
                return []
            reports = reports.collect() if type(reports).__name__ == "LazyFrame" else reports
            if frames.library_of(reports):
                if (messages := frames.messages(reports)) is None:
                    return self._push_frame(reports, sensed)
                reports = messages
        batch, among = self._intake.reports(reports)
        return self._pipeline.push(batch, sensed + among, self._arrival_s)

    def _scans_in(self, frame: DataFrame) -> list[Any]:
        pieces = list(self._intake.frame(frame))
        if any(len(piece.reports) for piece in pieces):
            raise InputError("`observations` is a frame of reports: a frame of scans has `sensor` for `serving`")
        return [scan for piece in pieces for scan in piece.observations]

    def _push_frame(self, frame: DataFrame, sensed: list[Any]) -> list[Event]:
        events = []
        for piece in self._intake.frame(frame):
            events += self._pipeline.push(piece.reports, sensed + piece.observations, self._arrival_s)
            sensed = []
        return events + self._pipeline.push(None, sensed, self._arrival_s)

    def _read(self, paths: list[Any]) -> None:
        """What is decided is kept as it comes, so that an error in a later file loses no alarm."""
        if not self._feed.cells:
            self._inventory.update(inventories.load(self._feed, paths).cells)
        read = 0
        refused = 0
        first_refusal = ""
        before = Counter(self._pipeline.counts())
        for chunk in files.Feed(paths, self._feed, self._key, after=self._pipeline.clock).chunks():
            for refusal in chunk.refusals:
                refused += 1
                first_refusal = first_refusal or str(refusal)
                if self._on_refusal:
                    self._on_refusal(Refusal(refusal.line, "malformed", str(refusal)))
            read += len(chunk.reports)
            self._pipeline.unreturned += self._pipeline.push(chunk.reports, chunk.observations)
        if refused and not self._on_refusal:
            warnings.warn(f"{refused:,} lines or files were refused, first {first_refusal}", stacklevel=4)
        if (late := (Counter(self._pipeline.counts()) - before)["late"]) > read / 2:
            raise InputError(f"{late:,} of {read:,} reports came too late to be used: sort each file by time")

    def _refuse(self, refusal: Refusal, what: str) -> None:
        if not self._on_refusal:
            raise InputError(f"{what} {refusal.index}: {refusal.reason}")
        self._on_refusal(refusal)

    def _use_key(self, key: bytes) -> None:
        self._key = key
        self._intake = Intake(self._feed, key, self._refuse)


def _as_keyword(option: re.Match[str]) -> str:
    """`--time-format unix` is `time_format="unix"` here."""
    return option[1].replace("-", "_") + (f'="{option[2]}"' if option[2] else "")
