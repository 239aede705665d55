"""The JSON messages that users send and receive."""

from typing import Any, Literal

import msgspec

MIN_RSRP_DBM = -156
MAX_RSRP_DBM = -31
MAX_CELLS_PER_REPORT = 256

FaultKind = Literal["outage", "degraded", "not_serving"]

# What goes to the alarms topic: an alarm (`raised`, `cleared`) or a notice.
Event = dict[str, Any]


class Observation(msgspec.Struct, omit_defaults=True):
    """One sample of `power = Σ gain × transmit power + noise`, in any linear unit."""

    ts: float
    sensor: str
    band: str
    power: float
    gains: dict[str, float]
    noise_var: float | None = None


class Estimate(msgspec.Struct, omit_defaults=True):
    """Transmit powers on one band at one step. An idle transmitter is 0 or left out."""

    ts: float
    band: str
    power: dict[str, float]
