"""JSON Lines: reports and sensors' messages, in one file or apart, in our own format or through mappings."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from femtowatch.feeds.json.scans import SensorDecoder
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.lines import Lines
from femtowatch.topics.checks import UNMEASURED_SCAN
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.observations import is_from_sensor
from femtowatch.topics.repeated_hour import RepeatedHour


def pieces(blocks: Iterable[Lines], decoder: ReportDecoder, settings: FeedSettings) -> Iterator[Piece]:
    """A line that is no report may be a sensor's message."""
    sensors = SensorDecoder(settings, decoder.parse_time)
    hour = RepeatedHour(decoder.repeated_hour.expected)
    for lines in blocks:
        reports, others = decoder.decode(lines)
        observations, refusals = sensors.decode([lines[other.index] for other in others], hour)
        refused = [
            (lines.first + other.index, reason if is_from_sensor(line) or reason in UNMEASURED_SCAN else other.reason)
            for at, _, reason in refusals
            if (line := lines[(other := others[at]).index]).strip()
        ]
        observed = None
        if observations:
            sensed = np.delete([other.index for other in others], [refusal.index for refusal in refusals])
            observed = np.argsort(np.concatenate([decoder.origins, sensed]), kind="stable") >= len(reports)
        verbatim: Sequence[bytes] = lines
        if settings.foreign:
            verbatim = ()
        elif others:
            verbatim = [lines[at] for at in decoder.origins.tolist()]
        yield Piece(reports, observations, observed, refused, decoder.phones, decoder.areas, verbatim)
