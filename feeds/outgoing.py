"""What was read, as messages in our own format with their Kafka keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, repeat
from typing import Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.piece import Piece
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import Observation, Report, Scan, SensorMessage

Message = tuple[float, Literal["reports", "observations"], bytes, bytes]  # ts, topic, key, value


_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Outgoing:
    """Messages that can be merged by time."""

    times: NDArray[np.float64]
    messages: list[Message]

    def __len__(self) -> int:
        return len(self.messages)

    def take(self, rows: NDArray[np.integer]) -> Self:
        return type(self)(self.times[rows], list(map(self.messages.__getitem__, rows.tolist())))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.times for part in parts]), [*chain.from_iterable(p.messages for p in parts)])


def outgoing(piece: Piece, inventory: Inventory, verbatim: bool) -> Outgoing:
    """With `verbatim`, reports that came as our JSON go out as they came."""
    messages = report_messages(piece, inventory, verbatim)
    if piece.observed is not None:
        observed: list[Message] = [
            (each.ts, "observations", sensor_key(each, inventory), _encode(each)) for each in piece.observations
        ]
        kinds = iter(messages), iter(observed)
        messages = [next(kinds[kind]) for kind in piece.observed.tolist()]
    return Outgoing(piece.times, messages)


def sensor_key(message: SensorMessage, inventory: Inventory) -> bytes:
    """A sensor's scans must reach the partition of its total powers, and so should its neighbours'."""
    if isinstance(message, Observation):
        return message.band.encode()
    info = inventory.serving(message.sensor, (isinstance(message, Scan) and message.eci) or 0)
    return (info.area if info and info.area else "sensors").encode()


def report_messages(piece: Piece, inventory: Inventory, verbatim: bool = False) -> list[Message]:
    batch = piece.reports
    payloads = piece.lines if verbatim and piece.lines else _encoded(batch, piece.phones, piece.areas)
    return list(zip(batch.ts.tolist(), repeat("reports"), report_keys(piece, inventory), payloads))


def report_keys(piece: Piece, inventory: Inventory) -> list[bytes]:
    """The area, from the report or the inventory, and otherwise the serving cell."""
    keys = _keys(piece.reports, inventory)
    areas = piece.areas
    return [area.encode() if area else key for area, key in zip(areas, keys, strict=True)] if any(areas) else keys


def _keys(batch: ReportBatch, inventory: Inventory) -> list[bytes]:
    def key(name: str, eci: int = 0) -> bytes:
        info = inventory.serving(name, eci)
        return (info.area if info and info.area else name).encode()

    if batch.eci is None:
        return list(map(list(map(key, batch.names)).__getitem__, batch.serving.tolist()))
    return list(map(cache(key), map(batch.names.__getitem__, batch.serving.tolist()), batch.eci.tolist()))


def _encoded(batch: ReportBatch, phones: Sequence[str | None], areas: Sequence[str | None]) -> list[bytes]:
    levels = batch.rsrp_dbm.astype(np.int16)
    # Six decimals give the same 32-bit level back.
    written = levels if (levels == batch.rsrp_dbm).all() else batch.rsrp_dbm.astype(np.float64).round(6)
    heard = zip(map(batch.names.__getitem__, batch.cell.tolist()), written.tolist(), strict=True)
    ecis = [0] * len(batch) if batch.eci is None else batch.eci.tolist()
    fields = zip(
        batch.ts.tolist(), batch.serving.tolist(), np.diff(batch.start).tolist(), phones, areas, ecis, strict=True
    )
    return [
        _encode(Report(ts, batch.names[serving], dict(islice(heard, count)), ue, area, eci or None))
        for ts, serving, count, ue, area, eci in fields
    ]
