"""Reads from a search of the benchmark how likely each absent cell is at the phone's place, and how strong.

    share     = weight of the rows that list the cell / weight of all matching rows
    usual_dbm = Σ weight² × level / Σ weight²

Rows from a cell's fault, and rows written since it was last heard, are left out of both.
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.benchmark import LEVEL_ZERO_DBM
from femtowatch.processors.calibrated.predict.neighbours import Search
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.tracks import Track, follow
from femtowatch.processors.calibrated.status import Status, in_fault
from femtowatch.processors.kernels.compiler import as_float32, as_int64, hot_kernel
from femtowatch.processors.kernels.records import Records

# Scaling of what the trained network is given: the least weights that it tells apart, and a unit for recent rows.
_FAINT_WIDE, _FAINT, _FAINT_SHARE, _PER_RECENT = map(as_float32, (1e-3, 1e-9, 0.01, 100))
_ROUNDING = as_float32(1e-5)  # what is left of a difference of two equal sums


@hot_kernel
def estimate_absent(
    p: Parameters, search: Search, statuses: Records[Status], phone: Phone, tracks: Records[Track]
) -> None:
    """At a new place, renew the estimates of the cells that the report lacks, and follow any new likely ones."""
    for number in range(phone.tracks):
        track = tracks[number]
        if track.has_estimate and track.run > 0:
            track.expected_hits += track.share
        track.has_estimate = False
        if track.listed_at < 0:
            track.last_miss_nats = max(track.last_miss_nats, p.unscored_nats)
            if track.hits > 0 or is_promising(p, search, as_int64(track.cell)):
                estimate(p, search, statuses[track.cell], track)
        search.followed[search.tally_of[track.cell]] = True
    for tally in range(1, search.tallies + 1):
        cell = as_int64(search.tally[tally].cell)
        if not search.followed[tally] and is_promising(p, search, cell):
            number = follow(p, phone, tracks, cell)
            if number >= 0:
                estimate(p, search, statuses[cell], tracks[number])
        search.followed[tally] = False


@hot_kernel
def is_promising(p: Parameters, search: Search, cell: int) -> bool:
    """Whether the search makes the cell likely enough to be worth a prediction."""
    tally = search.tally[search.tally_of[cell]]
    return tally.wide > p.promising_share * search.all_wide or tally.narrow > p.promising_share * search.all_narrow


@hot_kernel
def estimate(p: Parameters, search: Search, status: Status, track: Track) -> None:
    """Write into the track what the search found of its cell."""
    tally = search.tally[search.tally_of[track.cell]]
    without_wide = search.all_wide - tally.plain_wide
    without_narrow = search.all_narrow - tally.plain_narrow
    # Rows written since the cell was last heard, or in its last fault, must not teach that its absence is normal.
    if search.newest_match > status.last_heard or status.fault_until > 0:
        for match in range(search.matches):
            second = search.match_second[match]
            wide = search.match_weight[match]
            if second > status.last_heard or in_fault(status, second):
                without_wide -= wide
                without_narrow -= wide * wide * wide
    without_wide = max(without_wide, _ROUNDING * search.all_wide)
    without_narrow = max(without_narrow, _ROUNDING * search.all_narrow)
    track.has_estimate = True
    track.with_wide = np.log(tally.wide + _FAINT_WIDE)
    track.without_wide = np.log(without_wide + _FAINT_WIDE)
    track.with_narrow = np.log(tally.narrow + _FAINT)
    track.without_narrow = np.log(without_narrow + _FAINT)
    track.with_lately = np.log1p(_PER_RECENT * tally.lately) if tally.lately > 0 else as_float32(0)
    track.with_tight = np.log(tally.tight + _FAINT)
    track.without_tight = np.log(max(search.all_tight - tally.plain_tight, _ROUNDING * search.all_tight) + _FAINT)
    track.share = tally.wide / (tally.wide + without_wide + _FAINT_SHARE)
    track.knows_level = np.sqrt(tally.level_weight) > p.known_level_share * search.all_wide
    track.usual_dbm = tally.level_sum / (tally.level_weight + as_float32(1e-30)) + as_float32(LEVEL_ZERO_DBM)
