"""JSON payloads to what sensors send: observations, scans and total-power readings."""

from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import normalize

import msgspec

from femtowatch.topics import times, values
from femtowatch.topics.checks import (
    BAD_ID,
    BAD_TIME,
    UNMEASURED_SCAN,
    Fault,
    TimeParser,
    checked_seconds,
    ids_fit,
    parse_message,
)
from femtowatch.topics.messages import (
    MAX_CELLS_PER_REPORT,
    MAX_GAINS_PER_OBSERVATION,
    MAX_RSRP_DBM,
    MIN_RSRP_DBM,
    Observation,
    Scan,
    SensorMessage,
    TotalPower,
)
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.repeated_hour import RepeatedHour

MIN_POWER_DBM = -174.0  # thermal noise in 1 Hz
_NEXT_DOOR_DBM = -10.0  # a neighbour through one wall can be over the range that phones report
UNNAMED_BAND = "-"


class _SentObservation(Observation):
    ts: float | str  # type: ignore[assignment]


class _SentLevels(msgspec.Struct):
    """A scan or a total power."""

    ts: float | str
    sensor: str
    rsrp: dict[str, float | str | None] | None = None
    eci: int | float | str | None = None
    band: str = UNNAMED_BAND
    power_dbm: float | None = None
    power: float | None = None  # with no gains, only dBm would mean anything


class _Keys(msgspec.Struct):
    sensor: msgspec.Raw = msgspec.Raw()
    serving: msgspec.Raw = msgspec.Raw()
    gains: msgspec.Raw = msgspec.Raw()


_parse_observation = msgspec.json.Decoder(_SentObservation).decode
_parse_levels = msgspec.json.Decoder(_SentLevels).decode
_parse_keys = msgspec.json.Decoder(_Keys).decode


def is_from_sensor(payload: bytes) -> bool:
    """Whether it is for `decode_observations`: it has `sensor` where a report has `serving`."""
    if b'"sensor"' not in payload:
        return False
    if b'"serving"' not in payload:
        return True
    keys = parse_message(payload, _parse_keys)
    return not isinstance(keys, tuple) and bool(keys.sensor) and (bool(keys.gains) or not keys.serving)


def decode_observations(
    payloads: Sequence[bytes | None], parse_time: TimeParser = times.seconds, repeated_hour: RepeatedHour | None = None
) -> tuple[list[SensorMessage], list[Refusal]]:
    """The good messages, in order, and a refusal for each of the others. Give a stream one `repeated_hour`."""
    messages = list[SensorMessage]()
    refusals = []
    repeated_hour = repeated_hour or RepeatedHour()
    for index, payload in enumerate(payloads):
        if isinstance(message := _message(payload, parse_time), tuple):
            refusals.append(Refusal(index, *message))
            continue
        if isinstance(ts := message.ts, times.NearRepeat):
            message.ts = repeated_hour.settle(message.sensor, float(ts), ts.repeat_s)
        messages.append(message)
    return messages, refusals


def _parse(payload: bytes) -> _SentObservation | _SentLevels:
    return _parse_observation(payload) if b'"gains"' in payload else _parse_levels(payload)


def _message(payload: bytes | None, parse_time: TimeParser) -> SensorMessage | Fault:
    if isinstance(sent := parse_message(payload, _parse), tuple):
        return sent
    if (ts := checked_seconds(sent.ts, parse_time)) is None:
        return BAD_TIME
    sensor = normalize("NFC", sent.sensor)
    if isinstance(sent, _SentObservation):
        gains = sent.gains
        if not "".join(gains).isascii():
            gains = {normalize("NFC", cell): gain for cell, gain in gains.items()}
        return _observation_fault(sent) or Observation(ts, sensor, sent.band, sent.power, gains, sent.noise_var)
    if sent.rsrp is not None:
        return checked_scan(ts, sensor, sent.rsrp, sent.eci)
    if (power_dbm := sent.power if sent.power_dbm is None else sent.power_dbm) is None:
        return "wrong_type", "a sensor's message needs `rsrp`, `power_dbm`, or `power` with `gains`"
    if not MIN_POWER_DBM <= power_dbm <= _NEXT_DOOR_DBM:
        return "wrong_type", f"a power with no `gains` must be in dBm, from {MIN_POWER_DBM:.0f} to {_NEXT_DOOR_DBM:.0f}"
    return TotalPower(ts, sensor, sent.band, power_dbm) if ids_fit([sensor, sent.band]) else BAD_ID


def _observation_fault(observation: Observation) -> Fault | None:
    if len(observation.gains) > MAX_GAINS_PER_OBSERVATION:
        return "too_large", f"more than {MAX_GAINS_PER_OBSERVATION} gains in one observation"
    if observation.noise_var is not None and observation.noise_var < 0:
        return "wrong_type", "`noise_var` is negative"
    return None if ids_fit([observation.sensor, observation.band, *observation.gains]) else BAD_ID


def checked_scan(ts: float, sensor: str, written: Mapping[str, Any], eci: Any) -> Scan | Fault:
    """Levels that are no measurement, or whose cell has a placeholder for an id, are dropped."""
    if len(written) > MAX_CELLS_PER_REPORT:
        return "too_large", f"more than {MAX_CELLS_PER_REPORT} cells in one scan"
    if not ids_fit([sensor, *written]):
        return BAD_ID
    levels = zip(map(values.cell_id, written), map(values.level, written.values()), strict=True)
    heard = {cell: min(dbm, MAX_RSRP_DBM) for cell, dbm in levels if cell and MIN_RSRP_DBM <= dbm <= _NEXT_DOOR_DBM}
    return UNMEASURED_SCAN if written and not heard else Scan(ts, sensor, heard, values.eci(eci) or None)
