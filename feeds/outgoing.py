"""What was read, as messages in our own format with their Kafka keys."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import repeat
from typing import Literal

import msgspec

from femtowatch.feeds.piece import Piece
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Observation, Report, Scan, SensorMessage
from femtowatch.topics.scans import rows_of

Message = tuple[float, Literal["reports", "observations"], bytes, bytes]  # ts, topic, key, value

_encode = msgspec.json.Encoder().encode


def with_lines(piece: Piece, verbatim: bool) -> Piece:
    """With `verbatim`, reports that came as our JSON go out as they came."""
    return replace(piece, phones=(), lines=(verbatim and piece.lines) or _encoded(piece))


def _encoded(piece: Piece) -> list[bytes]:
    levels = piece.reports.rsrp_dbm
    # Six decimals give the same 32-bit level back.
    written = levels.astype(float).round(6) if (levels % 1).any() else levels.astype(int)
    fields = zip(rows_of(piece.reports, written), piece.phones, piece.areas, strict=True)
    return [_encode(Report(ts, serving, heard, ue, area, eci)) for (ts, serving, heard, eci), ue, area in fields]


def messages(piece: Piece, inventory: Inventory) -> list[Message]:
    """Of a piece that has been through `with_lines`."""
    reports: Iterator[Message] = zip(
        piece.reports.ts.tolist(), repeat("reports"), report_keys(piece, inventory), piece.lines
    )
    if piece.observed is None:
        return list(reports)
    sensed: Iterator[Message] = (
        (each.ts, "observations", sensor_key(each, inventory), _encode(each)) for each in piece.observations
    )
    return [next(sensed if is_observed else reports) for is_observed in piece.observed.tolist()]


def sensor_key(message: SensorMessage, inventory: Inventory) -> bytes:
    """A sensor's scans must reach the partition of its total powers, and so should its neighbours'."""
    if isinstance(message, Observation):
        return message.band.encode()
    info = inventory.serving(message.sensor, (isinstance(message, Scan) and message.eci) or 0)
    return ((info and info.area) or "sensors").encode()


def report_keys(piece: Piece, inventory: Inventory) -> list[bytes]:
    """The area, from the report or the inventory, and otherwise the serving cell."""
    batch = piece.reports

    @cache
    def key(serving: int, eci: int = 0) -> bytes:
        info = inventory.serving(name := batch.names[serving], eci)
        return ((info and info.area) or name).encode()

    serving = batch.serving.tolist()
    keys = list(map(key, serving) if batch.eci is None else map(key, serving, batch.eci.tolist()))
    if not any(piece.areas):
        return keys
    return [area.encode() if area else key for area, key in zip(piece.areas, keys, strict=True)]
