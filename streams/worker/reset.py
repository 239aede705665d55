"""`worker --reset`: end all that is open in the user's fault manager, forget all that was learned, and rewind."""

import logging
import time

import msgspec
import orjson

from femtowatch.processors.alerting import alarms
from femtowatch.processors.notices import feed_problems
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state.protocol import State, unnest, unpack
from femtowatch.streams.kafka import client, topic_admin
from femtowatch.streams.kafka.reader import reading
from femtowatch.streams.metrics import Stage
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker import alarm_topics, changelogs
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event

log = logging.getLogger(__name__)

REASON = "femtowatch was reset; the cell may still be faulty"
_ENDS = {
    "raised": "cleared",
    "incident": "incident_over",
    "feed_problem": "feed_problem_over",
    "feed_stalled": "feed_resumed",
}


async def reset(kafka: KafkaSettings, settings: WorkerSettings, inventory: Inventory) -> tuple[list[Event], list[str]]:
    """Returns the events that it wrote, and the topics that it deleted.

    The state goes last, so a reset that fails halfway can be run again.
    """
    await client.check_no_workers(kafka)
    counts = await client.existing_topics(kafka)
    feeds = (settings.source_topic, catalog.REPORTS.name(kafka.prefix), catalog.OBSERVATIONS.name(kafka.prefix))
    await client.rewind_group(kafka, {topic: count for topic, count in counts.items() if topic in feeds})

    found = _OpenEvents(settings)
    for stage in changelogs.STAGES:
        for partition in range(counts.get(changelogs.name(kafka, stage), 0)):
            await found.read_checkpoint(kafka, stage, partition)
    if (ours := catalog.ALARMS.name(kafka.prefix)) in counts:
        await found.read_alarms(kafka, ours, counts[ours])
    ended = found.endings()
    messages = [one for event in ended for one in alarm_topics.messages(event, kafka.prefix, found.settings, inventory)]
    # Ours last: it is where the next reset learns what is still open.
    await client.send(kafka, [message for message in messages if message[0] != ours and message[0] in counts])
    await client.send(kafka, [message for message in messages if message[0] == ours and ours in counts])

    internal = {topic.name(kafka.prefix) for topic in (catalog.TRIGGERS, catalog.REKEYED, *catalog.CHANGELOGS)}
    await topic_admin.delete(kafka, deleted := sorted(internal & counts.keys()))
    return ended, deleted


class _OpenEvents:
    """The checkpoints know alarms that have outlived the alarms topic's retention, and that topic knows later ones."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.settings = settings
        self._open: dict[str, Event] = {}
        self._clock = 0.0

    async def read_checkpoint(self, kafka: KafkaSettings, stage: Stage, partition: int) -> None:
        try:
            if stored := await changelogs.read(kafka, stage, partition):
                self._take_state(stored.state)
        except (InputError, KeyError, ValueError) as error:  # state that does not open is a reason to reset
            log.warning("the alarms topic alone says what is open for %s %d: %s", stage, partition, error)

    async def read_alarms(self, kafka: KafkaSettings, topic: str, partitions: int) -> None:
        async with reading(kafka, topic, range(partitions)) as reader:
            async for partition, record in reader.records():
                try:
                    self._take(orjson.loads(record.value or b""))
                except (ValueError, KeyError, TypeError):
                    log.warning("skipped %s[%d] offset %d: not an event", topic, partition, record.offset)

    def endings(self) -> list[Event]:
        """Alarms first, as an incident ends after its last alarm."""
        clock = min(self._clock, time.time())
        events = sorted(self._open.values(), key=lambda event: event["event"] != "raised")
        return [_ending(event, max(clock, event["ts"])) | {"reset": True} for event in events]

    def _take_state(self, state: State) -> None:
        if "problems" not in state:  # a partition that was added, and has not run yet
            return
        topics = {name: getattr(self.settings, name) or topic for name, topic in unpack(state["alarm_topics"]).items()}
        self.settings = msgspec.structs.replace(self.settings, **topics)
        events = list(unpack(state["problems"]).values())
        if stage := unnest("mbs", state):
            mbs = MbsStage(DetectorSettings(method=unpack(stage["method"])), Inventory())
            mbs.restore(stage)
            now = mbs.open()
            events += now.alarms + now.incidents
            self._clock = max(self._clock, mbs.clock)
        for event in events:
            self._take(event)

    def _take(self, event: Event) -> None:
        if "cell" in event:
            self._clock = max(self._clock, event["ts"])
        if event["event"] == "changed":
            event |= {"event": "raised", "ts": event["raised_at"]}
        if event["event"] in _ENDS:
            self._open[event["id"]] = event
        elif event["event"] in _ENDS.values():
            self._open.pop(event["id"], None)


def _ending(event: Event, ts: float) -> Event:
    if event["event"] == "raised":
        return alarms.cleared(event, ts, event["last_heard"], REASON)
    if event["event"] == "feed_problem":
        return feed_problems.ended(event, ts)
    return event | {"ts": ts, "event": _ENDS[event["event"]]}
