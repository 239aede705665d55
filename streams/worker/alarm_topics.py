"""The topics that carry alarms and notices: ours, and those in operators' formats."""

from collections.abc import Iterator

import orjson

from femtowatch.feeds.events import alarm_formats
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics import catalog
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Event


def messages(
    event: Event, prefix: str, settings: WorkerSettings, inventory: Inventory
) -> Iterator[tuple[str, bytes, bytes]]:
    """The topic, key and value of an event in each format that has a form for it."""
    key = (event.get("cell") or event["id"]).encode()
    yield catalog.ALARMS.name(prefix), key, orjson.dumps(event)
    for topic, convert in ((settings.ves_topic, alarm_formats.ves), (settings.ts28532_topic, alarm_formats.ts28532)):
        if topic and (converted := convert(event, inventory)):
            yield topic, key, orjson.dumps(converted)
