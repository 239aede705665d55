"""The pipeline in a plain loop, with no broker. It gives the alarms of a worker on one partition."""

import heapq
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING

from femtowatch.processors.event_time.clocks import MAX_LATE_S
from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.pipeline.method import CellTable
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.codec import Parts
from femtowatch.processors.state.protocol import State, Stateful, nest, pack, unnest, unpack
from femtowatch.streams.history import History
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Estimate, Event, SensorMessage
from femtowatch.topics.triggers import Triggers
from femtowatch.topics.wire import Message

if TYPE_CHECKING:
    from femtowatch.processors.sensing.stage import SensingStage

REPORTS = "reports-0"
OBSERVATIONS = "observations-0"
# Reports and observations come merged by time, so one kind is not waited for when the other is this far ahead.
MAX_SKEW_S = 35.0


class Pipeline:
    """Reports and observations in, alarms and notices out."""

    def __init__(
        self,
        settings: DetectorSettings | None = None,
        sensing_settings: SensingSettings | None = None,
        inventory: Inventory | None = None,
    ) -> None:
        self._settings = settings = settings or DetectorSettings()
        self._inventory = inventory = inventory or Inventory()
        self._sensing_settings = sensing_settings or SensingSettings()
        self.fap = FapStage(settings, inventory)
        self.sensing: SensingStage | None = None  # built for the first observation: most feeds have none
        self.mbs = MbsStage(settings, inventory, [REPORTS, OBSERVATIONS])
        self.mbs.advance(OBSERVATIONS, math.inf)
        self.history = History(self.mbs)  # stored with the state; whoever publishes the events adds them
        self.estimates: list[Estimate] = []  # of the last push
        self.unreturned: list[Event] = []  # decided where the caller could not be given them; stored with the state
        self.on_triggers: Callable[[Triggers], object] | None = None
        self._quiet_s = {REPORTS: 0.0, OBSERVATIONS: 0.0}  # since each kind last came, up to the last push
        self._arrival = math.nan
        self._watched: State = {}  # what `watch` stored beside the pipeline, which `detect` must not erase

    @property
    def clock(self) -> float:
        """Event time in Unix seconds; -inf before the first input."""
        return self.mbs.clock

    @property
    def newest(self) -> float:
        """The clock of whichever kind of message is ahead."""
        return max((source.clock for source in self.mbs.merge.sources if source.clock >= 0), default=-math.inf)

    def push(
        self, reports: ReportBatch | None, observations: Sequence[SensorMessage] = (), arrival: float = math.nan
    ) -> list[Event]:
        """Take the next stretch of the feed. How the feed is cut into stretches changes nothing.

        On a live feed, `arrival` is when the stretch came, in seconds on any clock.
        """
        events = []
        self.estimates = []
        if self.sensing:
            self._let_time_pass(arrival)
        if observations:
            self._quiet_s[OBSERVATIONS] = 0.0
            events += self._sensed(*self._sensing().process(observations, arrival))
        if reports:
            self._quiet_s[REPORTS] = 0.0
            events += self._reported(self.fap.process(reports, arrival))
        return events + self.release(self.newest - MAX_SKEW_S) if self.sensing else events

    def release(self, until: float, waited_s: float = 0.0) -> list[Event]:
        """Stop waiting for either kind of message up to this event time, unless the watermark holds some back."""
        events = []
        if self.sensing:
            for source, watermark in ((OBSERVATIONS, self.sensing.watermark), (REPORTS, self.fap.watermark)):
                quiet_s = self._quiet_s[source] + waited_s
                stamp = min(until, watermark.held_from - MAX_SKEW_S)
                if watermark.is_behind(quiet_s):
                    stamp = min(stamp, until - watermark.wait_s)
                    quiet_s = 0.0
                events += self.mbs.advance(source, stamp, quiet_s)
        return events

    def idle(self, waited_s: float) -> list[Event]:
        """On a live feed: nothing has arrived for `waited_s`. Decide on what has waited long enough."""
        events = self._sensed(*self.sensing.idle(waited_s)) if self.sensing else []
        return events + self._reported(self.fap.idle(waited_s)) + self.release(self.newest, waited_s)

    def start(self) -> list[Event]:
        """Stop holding a new feed's first reports, which wait for other sources to confirm their time."""
        if self.fap.watermark.is_started:
            return []
        return self._reported(self.fap.idle(math.inf)) + self.release(self.newest - MAX_SKEW_S)

    def finish(self) -> list[Event]:
        """At the end of the feed: decide on all that is held."""
        events = self._sensed(*self.sensing.finish()) if self.sensing else []
        return events + self._reported(self.fap.finish()) + self.mbs.finish()

    def take_unreturned(self) -> list[Event]:
        events = self.unreturned
        self.unreturned = []
        return events

    def open_problems(self) -> list[Event]:
        sensed = self.sensing.open_problems() if self.sensing else []
        return self.fap.open_problems() + sensed + self.mbs.open().problems

    def cells(self) -> CellTable:
        return self.mbs.cells()

    def open_alarms(self) -> list[Event]:
        return self.mbs.open().alarms

    def counts(self) -> dict[str, int]:
        sensed = {f"observations_{why}": count for why, count in self.sensing.dropped.items()} if self.sensing else {}
        return self.fap.counts() | self.mbs.merge.counts | sensed

    def snapshot(self) -> State:
        return self._parts().snapshot() | {"unreturned": pack(self.unreturned)} | nest("watch", self._watched)

    def restore(self, state: State) -> None:
        self.sensing = None
        if unnest("sensing", state):
            self._sensing()
        self._parts().restore(state)
        self.unreturned = unpack(state["unreturned"]) if "unreturned" in state else []
        self._watched = unnest("watch", state)

    def _let_time_pass(self, arrival: float) -> None:
        """Without times of arrival, one kind of message is quiet once hours of the other wait for it."""
        earliest, newest = self.mbs.merge.held_span
        elapsed_s = math.inf if newest - earliest > MAX_LATE_S else arrival - self._arrival
        self._arrival = arrival
        if elapsed_s > 0:
            self._quiet_s = {source: quiet_s + elapsed_s for source, quiet_s in self._quiet_s.items()}

    def _parts(self) -> Parts:
        optional: dict[str, Stateful] = {"sensing": self.sensing} if self.sensing else {}
        return Parts(fap=self.fap, mbs=self.mbs, log=self.history, **optional)

    def _sensing(self) -> "SensingStage":
        if not self.sensing:
            from femtowatch.processors.sensing.stage import SensingStage

            self.sensing = SensingStage(
                self._sensing_settings, detector=self._settings, inventory=self._inventory, estimates_totals=False
            )
            self.mbs.advance(OBSERVATIONS, -math.inf)
        return self.sensing

    def _reported(self, triggers: Triggers) -> list[Event]:
        return self._send(REPORTS, triggers, self.fap.notices())

    def _sensed(self, estimates: list[Estimate], triggers: Triggers) -> list[Event]:
        self.estimates = estimates
        return self._send(OBSERVATIONS, triggers, self._sensing().notices())

    def _send(self, source: str, triggers: Triggers, notices: list[Event]) -> list[Event]:
        """What the triggers decide, with their stage's notices in order of time."""
        if not triggers:
            return notices
        if self.on_triggers:
            self.on_triggers(triggers)
        events = self.mbs.accept(Message(source, self.mbs.merge.next_row(source), triggers))
        return list(heapq.merge(events, notices, key=itemgetter("ts"))) if notices else events
