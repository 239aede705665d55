"""The MBS stage's special rules: where the statistic alone would raise, hold or clear an alarm wrongly.

Each is a function that its `rule_` parameter switches off. Two run inside the compiled test.
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.plans import is_changing_power
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.topics.inventory import Inventory


@hot_kernel
def hold_down(p: Parameters, now: float, until: float, since: float) -> tuple[float, float]:
    """Rule: a cell that is degraded, or just back from an alarm, needs more evidence, so that alarms do not flap.

    Returns the nats taken off the score, and off each miss. A silence that has lasted `since` long ago is no flapping.
    """
    is_held = p.rule_hold_down and now < min(until, since + p.degraded_explains_s)
    return (p.hold_down_nats, p.per_miss_discount_nats) if is_held else (0.0, 0.0)


def kind_in_doubt(p: Parameters, beyond_drop_nats: float, outages: float, degraded: float, waited_s: float) -> bool:
    """Rule: a degraded cell that only distant phones could hear looks dead, until a phone comes closer.

    The odds of dead against degraded are those of the network's own recent faults, times the likelihood ratio of the
    misses. Until they are good enough, the alarm waits, but for a limited time. A new network starts at those odds.
    """
    log_odds = np.log((outages + p.outage_odds) / (degraded + 1)) + beyond_drop_nats
    return p.rule_kind_in_doubt and log_odds < np.log(p.outage_odds) and waited_s < p.most_doubt_s


@hot_kernel
def in_flight(p: Parameters, lateness_s: float, silent_s: float) -> float:
    """Rule: if a cell's sightings have come late, the one that refutes a short silence may still be in transit.

    Returns the nats taken off the score: 3, times the share of the silence that is too recent to be sure of.
    """
    return p.in_flight_nats * min(lateness_s / max(silent_s, p.lease_s), 1.0) if p.rule_in_flight else 0.0


def grace(p: Parameters, rests_on_sensors: bool) -> float:
    """Rule: an alarm waits for a phone that still hears the cell to say so. Returns the least silence in seconds."""
    return (p.sensed_grace_s if rests_on_sensors else p.grace_s) if p.rule_grace else -np.inf


def waking(p: Parameters) -> float:
    """Rule: sensors need time to see a cell come back after planned silence. Returns seconds."""
    return p.waking_s if p.rule_waking else 0.0


def power_change(p: Parameters, inventory: Inventory, cell: str, sensed_ts: float) -> bool:
    """Rule: sensors cannot always tell a planned step down from off, so what they see then is dropped."""
    return p.rule_power_change and is_changing_power(p, inventory, cell, sensed_ts)


def probation(p: Parameters, phones_against: int) -> bool:
    """Rule: one phone's sighting of a cell that many missed clears the alarm only if no others contradict it."""
    return p.rule_probation and phones_against >= p.other_phones
