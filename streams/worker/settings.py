"""Settings of the worker. Times here are on the wall clock, not the feed's."""

from typing import Annotated

from msgspec import Meta

from femtowatch.streams.registry.settings import RegistrySettings

PSEUDONYM_KEY_VARIABLE = "FEMTOWATCH_PSEUDONYM_KEY"

TopicName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,249}\Z")]


class WorkerSettings(RegistrySettings, frozen=True):
    source_topic: Annotated[
        TopicName | None, Meta(description="Read reports from this topic of yours, not from <prefix>.reports.")
    ] = None
    rekey: Annotated[
        bool, Meta(description="Re-key a source topic of several partitions. Turn it off if it is keyed by area.")
    ] = True
    sensors: Annotated[
        bool, Meta(description="Read scans and observations. Turn it off if the cluster cannot hold two more topics.")
    ] = True
    ves_topic: Annotated[TopicName | None, Meta(description="Also write alarms here, as VES 7.2.1 events.")] = None
    ts28532_topic: Annotated[
        TopicName | None, Meta(description="Also write alarms here, as 3GPP TS 28.532 notifications.")
    ] = None
    pseudonym_key_file: Annotated[
        str | None,
        Meta(
            description=f"File with the key that hides phone ids; or put it in {PSEUDONYM_KEY_VARIABLE}. "
            "With neither, a random key is kept in a topic of its own."
        ),
    ] = None
    checkpoint_interval_s: Annotated[float, Meta(ge=0.1, le=3600, description="Time between checkpoints.")] = 30.0
    session_timeout_s: Annotated[
        float, Meta(ge=1, le=300, description="How long Kafka waits for a dead worker before it moves its partitions.")
    ] = 10.0
    idle_after_s: Annotated[
        float, Meta(ge=0.5, description="A partition with nothing new for this long stops holding the others back.")
    ] = 2.0
    partition_timeout_s: Annotated[
        float, Meta(ge=1, description="A partition that no worker processes is left behind after this long.")
    ] = 120.0
    stalled_after_s: Annotated[
        Annotated[float, Meta(ge=1)] | None,
        Meta(
            description="A partition of the feed gets a notice when it is idle this much longer than usual. "
            "By default 300, and a new feed may pause for an hour."
        ),
    ] = None
    stuck_after_s: Annotated[
        float, Meta(ge=1, description="With work to do and no progress for this long, /health says stuck.")
    ] = 60.0
    stop_on_bad_feed: Annotated[
        bool, Meta(description="Exit when an input is nearly all bad, as a check of a new mapping.")
    ] = False
