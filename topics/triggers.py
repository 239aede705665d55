"""What a first stage tells the MBS agent: triggers, the sightings that refute them, and its clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from femtowatch.topics.names import NameTable, used_names

NO_CELL = -1
SEVERAL = 0
BY_SENSORS = 1  # as the `phone` of a WATCHED row
# Verdicts on a cell's own traffic: it is unusually quiet; it has stopped; and nothing else would show an outage.
QUIET, STOPPED, DEAD = range(1, 4)
FULL_EVERY_S = 60.0


class Kind(IntEnum):
    """What a row says. Fields that a kind does not mention are 0, or NO_CELL."""

    TICK = 0  # the sender's clock reached `stamp`, in a new second; no cell
    HEARD = 1  # heard at `ts`; the next `value` seconds of sightings are not sent; `phone` if one phone alone hears it
    # `phone` on `fap` missed it at `ts`, where it expected `expected` dBm: `value` nats, of which a drop in power would
    # explain `observed`. In a power cut, SEVERAL phones that hear `fap` did, and no level was expected.
    MISSED = 2
    # `value` nats that it is degraded since `ts`, and 0 withdraws: `observed` dBm against `expected`, or 0 if no level
    # was low of late.
    DEGRADED = 3
    NOT_SERVING = 4  # `value` nats that it has not been serving since `ts`
    # It served a phone at `ts`, which refutes every sender's NOT_SERVING of an earlier `ts`. `observed` is 1 if this
    # sender has one to withdraw, and 0 in the row that comes every few minutes.
    SERVED = 5
    SENSED_ON = 6  # sensors are sure that it was transmitting at `ts`
    SENSED_OFF = 7  # `value` more nats at `ts` that its power is zero
    WATCHED = 8  # nine in ten outages would be raised in `value` seconds; `observed` dBm against `expected`
    COD_TRIGGER = 9  # rows of the paper's method, described in `processors.cod`
    COD_SAMPLE = 10
    FULL = 11  # the sender had no room for a cell at `ts`; no cell, and at most one in FULL_EVERY_S
    TRAFFIC = 12  # rows of `processors.impact`, described there; no decider sees them
    FALLBACK = 13
    # Its own reports stopped at `ts`, with `expected` connections open, which scores `value` nats. `phone` is the
    # verdict, or 0 when they go on. `observed` is its eNB, or 0.
    SILENT = 14


ROW = np.dtype(
    [
        ("stamp", np.float64),  # the sender's event-time clock when it wrote the row; never falls
        ("ts", np.float64),  # the time that the row speaks of
        ("cell", np.int32),
        ("fap", np.int32),
        ("value", np.float32),
        ("expected", np.float32),
        ("observed", np.float32),
        ("phone", np.uint16),  # a serial number that the sender gave the phone, enough to count phones; or SEVERAL
        ("kind", np.uint8),
        ("source", np.uint8),  # 0 from a sender; the merge numbers the senders
    ]
)
_OPAQUE_ROW = np.dtype((np.void, ROW.itemsize))


@dataclass(slots=True)
class Triggers:
    """Rows in order of `stamp`. A sender's rows are the same however its input was cut into batches."""

    names: list[str]  # cell ids, which `cell` and `fap` index
    rows: np.ndarray  # of ROW

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "Triggers":
        # numpy copies structured rows field by field, and plain bytes many times faster.
        return Triggers(self.names, self.rows.view(_OPAQUE_ROW)[which].view(ROW))

    @staticmethod
    def empty() -> "Triggers":
        return Triggers([], np.empty(0, ROW))

    @staticmethod
    def concatenate(parts: Sequence["Triggers"]) -> "Triggers":
        """A copy of one part after another, under one table of names."""
        rows = np.concatenate([np.empty(0, _OPAQUE_ROW), *(part.rows.view(_OPAQUE_ROW) for part in parts)]).view(ROW)
        if len(parts) == 1:
            return Triggers(parts[0].names, rows)
        table = NameTable()
        start = 0
        for part in parts:
            _renumber(rows[start : start + len(part)], np.append(table.indices(part.names), NO_CELL))
            start += len(part)
        return Triggers(table.names(), rows)

    def copy(self) -> "Triggers":
        return Triggers(self.names, np.frombuffer(bytearray(self.rows.tobytes()), ROW))

    def compact(self) -> "Triggers":
        """A copy with only the names that the rows use."""
        names, index = used_names(self.names, self.rows["cell"], self.rows["fap"])
        rows = self.copy().rows
        _renumber(rows, index)
        return Triggers(names, rows)


def _renumber(rows: np.ndarray, index: np.ndarray) -> None:
    """`index` ends in NO_CELL, which is where NO_CELL points."""
    rows["cell"] = index[rows["cell"]]
    rows["fap"] = index[rows["fap"]]
