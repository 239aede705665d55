"""Decoders that follow the feed's settings: its unit, its times, and the mapping of a foreign message."""

from collections.abc import Sequence

import msgspec
import numpy as np

from femtowatch.feeds import values
from femtowatch.feeds.json.json_reports import ScanningDecoder
from femtowatch.feeds.json.mapped import MappedDecoder
from femtowatch.feeds.json.scans import SensorDecoder
from femtowatch.feeds.registry.schemas import NEEDS_REGISTRY, Schemas, header_of
from femtowatch.feeds.settings import OUR_SHAPE, FeedSettings
from femtowatch.feeds.units import UnitCheck
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import SensorMessage
from femtowatch.topics.pseudonyms import UNSTORED_KEY
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.repeated_hour import RepeatedHour


def plain_decoder(settings: FeedSettings, key: bytes = UNSTORED_KEY, schemas: Schemas | None = None) -> ReportDecoder:
    """One that leaves it to its caller to check the unit."""
    if settings.foreign or schemas:
        return MappedDecoder(settings.foreign or OUR_SHAPE, key, settings, schemas)
    return ScanningDecoder(key, values.time_parser(settings), settings.unit)


class _TopicDecoder:
    """Keeps what settles local times in the hour that repeats, so that a restart within it reads them alike."""

    def __init__(self) -> None:
        self._repeated_hour = RepeatedHour()

    def snapshot(self) -> State:
        # The time of arrival differs with how messages were fetched, and is no part of the state.
        return {"repeated_hour": pack(msgspec.to_builtins(msgspec.structs.replace(self._repeated_hour, expected=0.0)))}

    def restore(self, state: State) -> None:
        self._repeated_hour = msgspec.convert(unpack(state["repeated_hour"]) if state else {}, RepeatedHour)


class StreamDecoder(_TopicDecoder):
    """Decodes the reports of one partition, and raises InputError once their levels look like another unit."""

    def __init__(self, settings: FeedSettings, key: bytes = UNSTORED_KEY, schemas: Schemas | None = None) -> None:
        super().__init__()
        self._decoder = plain_decoder(settings, key, schemas)
        self._has_registry = schemas is not None
        self._check = UnitCheck(self._decoder, settings.unit)

    @property
    def areas(self) -> Sequence[str | None]:
        """Of the last batch's reports."""
        return self._decoder.areas

    @property
    def origins(self) -> np.ndarray:
        """The message of each: one may hold several, and be refused for some."""
        return self._decoder.origins

    def decode(self, payloads: Sequence[bytes | None], arrived: float = 0.0) -> tuple[ReportBatch, list[Refusal]]:
        """`arrived` is the first record's timestamp, in Unix seconds."""
        self._repeated_hour.expected = arrived
        self._decoder.repeated_hour = self._repeated_hour
        self._check.begin()
        batch, refusals = self._decoder.decode(payloads)
        self._check.end()
        if refusals and not self._has_registry:
            refusals = [r._replace(reason=NEEDS_REGISTRY) if header_of(payloads[r.index]) else r for r in refusals]
        return batch, refusals


class ObservationDecoder(_TopicDecoder):
    """Decodes the observations of one partition."""

    def __init__(self, settings: FeedSettings) -> None:
        super().__init__()
        self._decoder = SensorDecoder(settings, values.time_parser(settings))

    def __call__(
        self, payloads: Sequence[bytes | None], arrived: float = 0.0
    ) -> tuple[list[SensorMessage], list[Refusal]]:
        """`arrived` is the first record's timestamp, in Unix seconds."""
        self._repeated_hour.expected = arrived
        return self._decoder.decode(payloads, self._repeated_hour)
