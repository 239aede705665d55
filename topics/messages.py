"""The JSON messages that users send and receive."""

from typing import Any, Literal

import msgspec

MIN_RSRP_DBM = -156
MAX_RSRP_DBM = -31
MAX_CELLS_PER_REPORT = 256
CELLS_PER_ENB = 256  # an ECI is this times its eNB, plus the cell
MAX_GAINS_PER_OBSERVATION = 1024
MAX_ID_CHARS = 256
MAX_MESSAGE_BYTES = 64 * 1024
MAX_CONTAINERS = 256  # objects and arrays in one message, which bounds its nesting

FaultKind = Literal["outage", "degraded", "not_serving"]

# What goes to the alarms topic: an alarm (`raised`, `cleared`) or a notice.
Event = dict[str, Any]


class Report(msgspec.Struct, omit_defaults=True, gc=False):
    """What one phone heard: dBm by cell, the serving one included. A level that is no measurement is dropped."""

    ts: float | str
    serving: str
    rsrp: dict[str, float | str | None]
    ue: str | None = None
    area: str | None = None
    eci: int | float | str | None = None  # the serving cell's network-wide number; tells apart cells with one PCI


class Observation(msgspec.Struct, omit_defaults=True):
    """One sample of `power = Σ gain × transmit power + noise`, in any linear unit."""

    ts: float
    sensor: str
    band: str
    power: float
    gains: dict[str, float]
    noise_var: float | None = None


class Scan(msgspec.Struct, omit_defaults=True, gc=False):
    """What a cell's own receiver heard: dBm by neighbour. It may have heard none."""

    ts: float
    sensor: str
    rsrp: dict[str, float]
    eci: int | None = None  # the sensor's network-wide number; tells apart sensors with one PCI


class TotalPower(msgspec.Struct, gc=False):
    """All the power that a sensor received on a band. Its gains are learned from the same sensor's scans."""

    ts: float
    sensor: str
    band: str
    power_dbm: float


# What the observations topic carries.
SensorMessage = Observation | Scan | TotalPower


class Estimate(msgspec.Struct, omit_defaults=True):
    """Transmit powers on one band at one step. An idle transmitter is 0 or left out."""

    ts: float
    band: str
    power: dict[str, float]
    ambiguous: list[list[str]] = []  # groups that the gains cannot tell apart; only their joint effect is known
