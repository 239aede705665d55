"""Turns total powers, which carry no gains, into observations.

A scan gives each cell's level on one subcarrier. With the noise N on that subcarrier, a cell's gain is its part of the
sensor's usual total:

    gainₖ = usual total × levelₖ / (Σ levels + N)

A cell at its usual power then has θ = 1. The noise, and the cells that are too faint to show, are one more
transmitter, `REST`.

A carrier may span a town, but a cell shows in the totals of only a few sensors. So each such cell has a band of its
own, with those sensors and the cell's own. The other cells in that band only stand as rival explanations.
"""

import statistics
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import msgspec

from femtowatch.processors.sensing.parameters import SensingParameters
from femtowatch.processors.sensing.scans.links import Links
from femtowatch.processors.state.protocol import State, decoded, encoded
from femtowatch.topics.messages import Estimate, Observation, TotalPower

OF_CELL = "\0"  # in the name of a band of total powers, between the carrier and the cell
REST = ""
MAX_CARRIERS = 64


class Meter(msgspec.Struct, array_like=True):
    """One sensor's readings of one carrier."""

    ts: float = 0.0  # of the last
    gap_s: float = 0.0  # between the last two
    scanned_ts: float = 0.0  # of the scan from which the gains are
    scans: int = 0
    usual_mw: float = 0.0  # a running mean of the totals at its scans
    gains: dict[str, float] = {}
    watches: list[str] = []  # the cells to whose bands its readings go


class Carrier(msgspec.Struct, array_like=True):
    step_s: float = 0.0  # 0 until its sensors have shown their period
    meters: dict[str, Meter] = {}  # by sensor
    watchers: dict[str, int] = {}  # how many meters watch each cell
    powers: dict[str, float] = {}  # of the cells that have a band
    readings: int = 0
    brief_stops: int = 0  # of its sensors, which therefore were no outages
    estimated_ts: float = 0.0


class TotalPowers:
    def __init__(self, parameters: SensingParameters, links: Links, max_meters: int) -> None:
        self._params = parameters.total_power
        self._memory_scans = parameters.scans.level_memory_scans
        self._links = links
        self._max_meters = max_meters
        self._carriers: dict[str, Carrier] = {}

    def add(self, reading: TotalPower) -> str | None:
        """Gives the reason if it is dropped."""
        carrier = self._carriers.get(reading.band) or Carrier()
        meter = carrier.meters.get(reading.sensor)
        if meter is None:
            carriers = self._carriers | {reading.band: carrier}
            if len(carriers) > MAX_CARRIERS or sum(len(each.meters) for each in carriers.values()) >= self._max_meters:
                return "over_limit"
            self._carriers = carriers
            meter = carrier.meters[reading.sensor] = Meter()
        if reading.ts <= meter.ts:
            return "repeated" if reading.ts == meter.ts else "late"
        meter.gap_s = reading.ts - meter.ts
        meter.ts = reading.ts
        carrier.readings += 1
        if self._is_brief_stop(carrier, meter.gap_s):
            carrier.brief_stops += 1
        return None

    def observations(self, reading: TotalPower) -> Iterator[tuple[Observation, float]]:
        """A reading that was added, for each band that takes it: dated to the start of its step, with its length."""
        carrier = self._carriers[reading.band]
        meter = carrier.meters[reading.sensor]
        total_mw = 10 ** (reading.power_dbm / 10)
        scan = self._links.schedules.sensors.get(reading.sensor)
        if not meter.gains or (scan and scan.ts > meter.scanned_ts):
            meter.scanned_ts = reading.ts
            self._learn_gains(carrier, reading.sensor, total_mw)
        noise_var = (self._params.noise_share * meter.usual_mw) ** 2
        for cell in reading.sensor, *meter.watches:
            if cell in carrier.watchers and carrier.step_s:
                ts = reading.ts // carrier.step_s * carrier.step_s
                yield (
                    Observation(ts, reading.sensor, reading.band + OF_CELL + cell, total_mw, meter.gains, noise_var),
                    carrier.step_s,
                )

    def _learn_gains(self, carrier: Carrier, sensor: str, total_mw: float) -> None:
        """The usual total is averaged over as many scans as the levels are, so one scan does not hide a change."""
        params = self._params
        meter = carrier.meters[sensor]
        if any(link.run for cell, link in self._links.of.get(sensor, {}).items() if cell in meter.gains):
            return  # a cell may be off the air, and then this total is not the usual one
        meter.scans += 1
        meter.usual_mw += (total_mw - meter.usual_mw) / min(meter.scans, self._memory_scans)
        levels_mw = self._links.usual_mw(sensor)
        all_mw = sum(levels_mw.values()) + params.noise_mw
        shares = {cell: mw / all_mw for cell, mw in levels_mw.items() if mw > params.least_share * all_mw}
        for cell in shares:
            if cell not in meter.watches and carrier.watchers.get(cell, 0) < params.most_meters:
                meter.watches.append(cell)
                carrier.watchers[cell] = carrier.watchers.get(cell, 0) + 1
        shares[REST] = 1 - sum(shares.values())
        meter.gains = {cell: share * meter.usual_mw for cell, share in shares.items()}

    def heard_ts(self, cell: str) -> float:
        """When a scan last listed the cell."""
        return max((self._links.of[sensor][cell].heard_ts for sensor in self._links.heard_by.get(cell, ())), default=0)

    def stop_chance(self, band: str) -> float:
        """That a healthy cell's sensor misses a reading: by the carrier's record, or by how many others just have."""
        carrier = self._carriers[band.partition(OF_CELL)[0]]
        times = [meter.ts for meter in carrier.meters.values()]
        newest = max(times)
        others = sum(self._is_brief_stop(carrier, newest - ts) for ts in times) - 1 - self._params.coincidences
        return max((carrier.brief_stops + 1) / (carrier.readings + 1), others / len(times))

    def _is_brief_stop(self, carrier: Carrier, silent_s: float) -> bool:
        return self._params.late_steps * carrier.step_s < silent_s < self._params.brief_steps * carrier.step_s

    def estimates(self, band: str, ts: float, power: float) -> list[Estimate]:
        """Take the power of a band's cell, and give the carrier's estimate if one is due.

        Most cells make less of every total than its fading does, so least squares could give them any power. A cell in
        which the monitor has seen no change therefore has its usual power, for as long as scans list it.
        """
        params = self._params
        name, _, cell = band.partition(OF_CELL)
        carrier = self._carriers[name]
        carrier.powers[cell] = power
        if ts // params.estimate_every_s <= carrier.estimated_ts // params.estimate_every_s:
            return []
        carrier.estimated_ts = ts
        heard = dict.fromkeys(chain.from_iterable(map(self._links.usual_mw, carrier.meters)))
        powers = {
            cell: 0.0 if self._links.missed_nats(cell) > params.off_nats else carrier.powers.get(cell, 1.0)
            for cell in heard
        }
        return [Estimate(ts, name, powers)]

    def keep_house(self, now: float) -> None:
        """Let go of the meters that have long been gone, and make steps as long as the others' usual period."""
        for name, carrier in list(self._carriers.items()):
            meters = {sensor: each for sensor, each in carrier.meters.items() if now - each.ts < self._params.forget_s}
            carrier.meters = meters
            carrier.watchers = Counter(cell for meter in meters.values() for cell in meter.watches)
            if gaps_s := [meter.gap_s for meter in meters.values() if meter.gap_s < self._params.forget_s]:
                carrier.step_s = float(max(round(statistics.median(gaps_s)), self._params.least_step_s))
            if not meters:
                del self._carriers[name]

    def shift_times(self, by_s: float) -> None:
        for carrier in self._carriers.values():
            carrier.estimated_ts += by_s
            for meter in carrier.meters.values():
                meter.ts += by_s
                meter.scanned_ts += by_s

    def snapshot(self) -> State:
        return {"carriers": encoded(self._carriers)}

    def restore(self, state: State) -> None:
        self._carriers = decoded(state["carriers"], dict[str, Carrier]) if state else {}
