"""How event time reads, picks and stores sensors' messages."""

from collections.abc import Sequence
from itertools import chain

import msgspec
import numpy as np

from femtowatch.processors.event_time.kinds import Origins, Rows
from femtowatch.processors.state.protocol import State
from femtowatch.topics.messages import Observation, Scan, SensorMessage, TotalPower
from femtowatch.topics.names import NameTable


class SensorMessages:
    noun = "observations"

    def origins(self, batch: list[SensorMessage]) -> Origins:
        table = NameTable()
        source = table.indices([message.sensor for message in batch])
        ts = np.array([message.ts for message in batch], np.float64)
        return Origins(ts, table.names(), source)

    def take(self, batch: list[SensorMessage], rows: Rows) -> list[SensorMessage]:
        return list(map(batch.__getitem__, rows.tolist()))

    def concatenate(self, batches: Sequence[list[SensorMessage]]) -> list[SensorMessage]:
        return list(chain.from_iterable(batches))

    def pack(self, batch: list[SensorMessage]) -> State:
        return {"observations": np.frombuffer(msgspec.msgpack.encode(batch, order="deterministic"), np.uint8)}

    def unpack(self, state: State) -> list[SensorMessage]:
        return list(map(_message, msgspec.msgpack.decode(state["observations"].tobytes())))


def _message(fields: dict[str, object]) -> SensorMessage:
    if "gains" in fields:
        return msgspec.convert(fields, Observation)
    return msgspec.convert(fields, Scan) if "rsrp" in fields else msgspec.convert(fields, TotalPower)
