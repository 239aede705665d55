"""Scans from readers that were written for reports. A scan has `sensor` where a report has `serving`."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from femtowatch.feeds.json.mapped import MappedDecoder
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings, Mapping, ScanMapping
from femtowatch.topics import values
from femtowatch.topics.checks import UNMEASURED_SCAN, Fault, TimeParser
from femtowatch.topics.decode import Row
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import SensorMessage
from femtowatch.topics.observations import decode_observations, is_from_sensor
from femtowatch.topics.pseudonyms import UNSTORED_KEY
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.repeated_hour import RepeatedHour
from femtowatch.topics.scans import scans_of


def as_scans(piece: Piece) -> Piece:
    """The piece with each report taken as a scan by its serving cell."""
    if not len(piece.reports):
        return piece
    observed = np.ones(len(piece.reports), np.bool_)
    scans = scans_of(piece.reports)
    return Piece(observations=[*scans], observed=observed)


class SensorDecoder:
    """Reads sensors' messages in our own format, and then any others as scans by the `scan_mapping`."""

    def __init__(self, settings: FeedSettings, parse_time: TimeParser) -> None:
        self._parse_time = parse_time
        self._mapped = _mapped(settings.scan_mapping, settings) if settings.scan_mapping else None

    def decode(self, payloads: Sequence[bytes | None], hour: RepeatedHour) -> tuple[list[SensorMessage], list[Refusal]]:
        """Each payload gives one message or one refusal, in order."""
        messages, refusals = decode_observations(payloads, self._parse_time, hour)
        if not (self._mapped and refusals):
            return messages, refusals
        self._mapped.repeated_hour = hour
        batch, unmapped = self._mapped.decode([payloads[refusal.index] for refusal in refusals])
        for scans_before, (at, scan) in enumerate(zip(self._mapped.origins.tolist(), scans_of(batch), strict=True)):
            messages.insert(refusals[at].index - at + scans_before, scan)
        left = []
        for at, code, reason in unmapped:
            own = refusals[at]
            reason = reason.replace("mapping's `serving`", "mapping's `sensor` or `neighbours`")
            left.append(own if is_from_sensor(payloads[own.index] or b"") else Refusal(own.index, code, reason))
        return messages, left


class _MappedScans(MappedDecoder):
    def _row(self, *fields: Any) -> Row | Fault:
        row = super()._row(*fields)
        if isinstance(row, tuple) or not row[-1]:
            return row
        is_heard = self.is_measured(values.levels(row[-1])) & list(map(bool, row[-2]))
        return row if is_heard.any() else UNMEASURED_SCAN


def _mapped(scans: ScanMapping, settings: FeedSettings) -> MappedDecoder:
    # A message with no list at all must not pass for a scan that heard none.
    sensor = f"({scans.neighbours}) != `null` && ({scans.sensor})"
    mapping = Mapping(scans.ts, sensor, eci=scans.eci, neighbours=scans.neighbours, cell=scans.cell, rsrp=scans.rsrp)
    try:
        return _MappedScans(mapping, UNSTORED_KEY, msgspec.structs.replace(settings, unit=scans.unit))
    except InputError as error:
        raise InputError(f"scan_{error}".replace("mapping.serving", "mapping.sensor or .neighbours")) from None
