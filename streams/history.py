"""The last 30 days: the events that were published, and when each cell was watched. It is stored with the state."""

import math
from collections.abc import Callable, Iterable
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np
import orjson
from msgspec.structs import replace

from femtowatch.processors.event_time.stalls import STALL_S
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.pipeline.method import CellState
from femtowatch.processors.pipeline.steps import Steps
from femtowatch.processors.state.protocol import State, decoded, encoded
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event
from femtowatch.topics.plans import Span

KEEP_S = 30 * 86_400
MOST_EPISODES = 25_000  # that are over
MOST_SPANS_PER_CELL = 200  # on average
STEPS_A_DAY = 288

SPAN = np.dtype([("cell", "i4"), ("start", "f8"), ("end", "f8")])  # one that has not ended, ends at infinity

_WATCHED = CellState.HEALTHY, CellState.SUSPECT, CellState.FAULTY
_ENDS = "cleared", "incident_over", "feed_resumed", "feed_problem_over"


class Episode(msgspec.Struct, frozen=True, gc=False):
    """An alarm, incident, stall or feed problem, from its first event to its last."""

    id: str
    cell: str | None  # only an alarm has one
    kind: str  # of the fault; or else the feed problem's code, `stalled` or `incident`
    source: str | None
    last_well: float  # an outage began between this sighting and `since`
    since: float  # the first evidence
    raised_at: float
    ended_at: float  # infinite while it is open
    severity: str | None
    reason: str | None  # for which an alarm cleared
    line: bytes  # the newest event that describes it, as JSON, which takes a fifth of a dict's memory

    @classmethod
    def of(cls, event: Event) -> "Episode":
        """From its end too, since its beginning may be older than the history."""
        name = event["event"]
        evidence = event.get("evidence", {})
        kind = event.get("kind") or event.get("code") or ("stalled" if "feed" in name else name.partition("_")[0])
        raised_at = event.get("raised_at") or event["ts"]
        since = min(evidence.get("since") or event.get("since") or raised_at, raised_at)
        heard = event.get("last_heard") if kind == "outage" else None
        return cls(
            event["id"],
            event.get("cell"),
            kind,
            event.get("source"),
            min(heard or since, since),
            since,
            raised_at,
            event["ts"] if name in _ENDS else math.inf,
            event.get("severity"),
            evidence.get("reason"),
            orjson.dumps(event),
        )

    @property
    def event(self) -> Event:
        return dict(orjson.loads(self.line))

    @property
    def state(self) -> str:
        return "open" if self.ended_at == math.inf else "over"

    @property
    def is_down(self) -> bool:
        return self.kind in ("outage", "not_serving")


class Watched(NamedTuple):
    """When a fault of each cell would have been noticed, or the cell was heard."""

    cells: list[str]
    spans: np.ndarray  # of SPAN, whose `cell` is a place in `cells`


class Past(NamedTuple):
    """A view of one history or several, which any thread may read."""

    inventory: Inventory
    since: float
    until: float
    episodes: list[Episode]
    watched: list[Watched]
    gaps: list[Span]  # in which no report came

    @classmethod
    def of(cls, inventory: Inventory, *histories: "History") -> "Past":
        return cls(
            inventory,
            min((history.progress.since for history in histories), default=math.inf),
            max((history.steps.last for history in histories), default=-math.inf),
            [episode for history in histories for episode in history.episodes.copy().values()],
            [history.watched for history in histories],
            [gap for history in histories for gap in history.progress.gaps],
        )

    def during(self, period: Span) -> list[Episode]:
        return [episode for episode in self.episodes if episode.since <= period[1] and episode.ended_at > period[0]]

    def cells(self) -> list[str]:
        """All that were watched, had an alarm, or are in the inventory."""
        watched = {cell for watched in self.watched for cell in watched.cells}
        return sorted(watched.union(self.inventory.cells, (episode.cell for episode in self.episodes if episode.cell)))


class _Progress(msgspec.Struct):
    since: float = math.inf  # from when the history is whole
    gaps: list[Span] = []
    steps: int = 0
    step_began: float = math.inf
    day_began: float = -math.inf
    keep_from: float = -math.inf


class History:
    """Of one stage on one partition, or of a whole pipeline. Give it every event that is published."""

    def __init__(self, mbs: MbsStage | None = None) -> None:
        self._mbs = mbs
        self.is_bounded = True  # a replay keeps all of its period, however long
        self.steps = Steps(self._step)
        self.progress = _Progress()
        self.events: dict[bytes, tuple[float, str]] = {}  # the time and id of each event, by its JSON
        self.episodes: dict[str, Episode] = {}
        self.watched = Watched([], np.empty(0, SPAN))

    def follow(self) -> None:
        """From now on, note every five minutes which cells are watched. Time before that is unobserved."""
        assert self._mbs
        self._mbs.steps = self.steps

    def add(self, events: Iterable[Event]) -> None:
        """Repeats do no harm."""
        for event in events:
            told = Episode.of(event)
            self.events[told.line] = event["ts"], told.id
            if not (known := self.episodes.get(told.id)):
                self.episodes[told.id] = told
                if told.cell:
                    self.progress.since = min(self.progress.since, told.since)
                if self.is_bounded and len(self.episodes) % (MOST_EPISODES // 10) == 0:
                    self.trim()
            elif told.state == "over":
                self.episodes[told.id] = replace(known, ended_at=told.ended_at, reason=told.reason)
            else:
                self.episodes[told.id] = replace(known, severity=told.severity, line=told.line)

    def trim(self, keeps: Callable[[str | None], bool] = lambda cell: True) -> None:
        """Forget what is too old or too much, and the cells that have gone to another partition."""
        progress = self.progress
        ends = sorted(episode.ended_at for episode in self.episodes.values() if episode.state == "over")
        since = max([progress.keep_from, *ends[:-MOST_EPISODES]])
        progress.since = max(progress.since, since)
        progress.gaps = [gap for gap in progress.gaps if gap[1] > since]
        self.episodes = {name: at for name, at in self.episodes.items() if at.ended_at > since and keeps(at.cell)}
        self.events = {line: about for line, about in self.events.items() if about[1] in self.episodes}
        cells, spans = self.watched
        spans = spans[(spans["end"] > since) & np.array([keeps(cell) for cell in cells], bool)[spans["cell"]]]
        # The shortest spans go first, and their time then counts as unobserved.
        longest = np.argsort(spans["start"] - spans["end"], kind="stable")[: MOST_SPANS_PER_CELL * len(cells)]
        spans = spans[np.sort(longest)]
        used, spans["cell"] = np.unique(spans["cell"], return_inverse=True)
        self.watched = Watched([cells[number] for number in used], spans)

    def snapshot(self) -> State:
        """Events and spans grow at the end, so a checkpoint's delta is small."""
        return {
            "events": np.frombuffer(b"\n".join(self.events), np.uint8),
            "spans": self.watched.spans,
            "rest": encoded((self.watched.cells, self.steps.last, self.progress)),
        }

    def restore(self, state: State) -> None:
        """After the MBS stage. A state from before there was a history begins one with its open alarms."""
        self.events = {}
        self.episodes = {}
        if "events" in state:
            self.add(map(orjson.loads, state["events"].tobytes().splitlines()))
        if "spans" in state:
            stored = decoded(state["rest"], tuple[list[str], float, _Progress])
            cells, self.steps.last, self.progress = stored
            self.watched = Watched(cells, state["spans"])
        elif self._mbs:
            self.add(self._mbs.open().alarms)

    def _step(self, last: float, following: float) -> None:
        """The step that has just ended is judged by the cells' states at its end."""
        progress = self.progress
        began = progress.step_began
        progress.step_began = following
        progress.since = min(progress.since, following)
        if following < last:  # the clock has come back from a jump, and the time that it skipped is to come again
            progress.gaps = [(start, min(end, following)) for start, end in progress.gaps if start < following]
            spans = self.watched.spans[self.watched.spans["start"] < following]
            spans["end"][spans["end"] > following] = math.inf
            self.watched = self.watched._replace(spans=spans)
        if began > following:
            return
        if following - last > STALL_S:
            progress.gaps.append((last, following))
        self._note_watched(began)
        progress.steps += 1
        if progress.steps % STEPS_A_DAY == 0:
            # Counted from the day before, so that a clock that jumps ahead for some hours erases nothing.
            progress.keep_from = min(progress.day_began, following) - KEEP_S
            progress.day_began = following
            if self.is_bounded:
                self.trim()

    def _note_watched(self, began: float) -> None:
        assert self._mbs
        table = self._mbs.cells()
        cells, spans = self.watched
        numbers = {cell: number for number, cell in enumerate(cells)}
        is_watched = np.isin(table.state, _WATCHED) | (table.last_heard >= began)
        watched = np.array([numbers.setdefault(cell, len(numbers)) for cell in compress(table.names, is_watched)], int)
        going_on = np.flatnonzero(spans["end"] == math.inf)
        before = spans["cell"][going_on]
        spans["end"][going_on[~np.isin(before, watched)]] = began
        begun = [(number, began, math.inf) for number in watched[~np.isin(watched, before)]]
        self.watched = Watched(list(numbers), np.append(spans, np.array(begun, SPAN)))
