"""Evidence that never stops growing, from a sensor or a phone that stays in one place.

The predictions for a long run of misses cannot be checked, so its calibrated nats level off. But the witness's own
past shows how long it can lose the cell. If its longest run in H hits was L, a longer one of r misses is worth

    ln H + 3 × ln(r / (L + 2))

A cell that it hears only weakly may fade for hours, so there L is at least that long. The calibrated nats count if
they are more. But H hits cannot bear out a chance under 1 / H, so beyond ln H, y further nats count as 3 ln(1 + y / 3).
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.feed import Feed
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.tracks import Track
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import Records


@hot_kernel
def beyond_record_nats(p: Parameters, past: float, length: float, record: float) -> float:
    """−ln of the chance of a silence of this `length`, if the longest of the `past` was `record`. Takes arrays too."""
    return (length >= record) * (np.log(past) + p.record_exponent * np.log(np.maximum(length / record, 1.0)))


@hot_kernel
def record_run(p: Parameters, longest_run: float, margin_db: float, period_s: float) -> float:
    """The run of misses from which the evidence counts, for a cell that is heard so far above the floor."""
    return max(longest_run + 2, p.weak_silence_s / period_s if margin_db < p.fading_db else 0.0)


@hot_kernel
def fixed_witness(p: Parameters, feed: Feed, phone: Phone, tracks: Records[Track], track: Track) -> float:
    """Rule: a witness that has long heard a cell, and hears its other neighbours still, is enough in the end.

    Returns what this miss adds to the calibrated nats.
    """
    if not _is_fixed(p, feed, track):
        return 0.0
    record = record_run(p, track.longest_run, track.level_dbm - feed.floor_dbm, feed.period_s)
    # No one miss is worth more than a first one, however many went uncounted before it.
    nats = min(beyond_record_nats(p, track.hits, track.run + 1, record) - track.counted_nats, np.log(track.hits))
    still_heard = 0
    for number in range(phone.tracks):
        still_heard += tracks[number].listed_at >= 0 and tracks[number].hits > track.run
    return nats if still_heard >= 2 else 0.0  # its serving cell, and a neighbour


@hot_kernel
def slowed(p: Parameters, feed: Feed, track: Track, nats: float) -> float:
    """What is left of a miss's calibrated nats, which are in `counted_nats` already, if the witness is a fixed one."""
    if not _is_fixed(p, feed, track):
        return nats
    left_nats = nats * np.exp(min(np.log(track.hits) - (track.counted_nats - nats), 0.0) / p.record_exponent)
    track.counted_nats += left_nats - nats
    return left_nats


@hot_kernel
def _is_fixed(p: Parameters, feed: Feed, track: Track) -> bool:
    return p.rule_fixed_witness and track.hits >= max(p.known_sightings, p.fixed_after_s / feed.period_s)
