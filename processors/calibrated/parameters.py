"""Every tuned number of the method, and a switch for each special rule.

A name ends in its unit: `_s`, `_db`, `_db2` (dB squared), `_nats`, or what it counts. The others are pure numbers.
"Periods" are the feed's own report period. Kernels get the values at run time, so a change compiles nothing:

>>> Parameters(rule_hold_down=False, lease_s=10).as_array()["lease_s"].item()
10.0

From outside, give the `tuning` setting. What is not here belongs to a stored format (sizes of arrays, edges of bins)
or to the trained network (the scaling of its features).
"""

import math
from typing import Any

from femtowatch.processors.kernels.records import F32, F64, I64, Fields, Flag, blank
from femtowatch.processors.settings import DetectorSettings
from femtowatch.topics.errors import InputError

PASSED_AT_RUN_TIME = True  # so define no constant or kernel here: a change to it would not be compiled in


class Parameters(Fields):
    # Special rules. Each is the function of that name, whose docstring says what it is for.
    # Against overconfident predictions:
    rule_burst_bound: Flag = True  # calibrate.bursts
    rule_lone_cell: Flag = True  # calibrate.bursts
    rule_correlation_discount: Flag = True  # faults.degraded
    rule_strong_level: Flag = True  # faults.levels
    # One phone against many:
    rule_one_phone_bound: Flag = True  # calibrate.probability
    rule_leave_one_phone_out: Flag = True  # mbs.outage_test
    rule_probation: Flag = True  # mbs.guards
    # Few witnesses:
    rule_fixed_witness: Flag = True  # faults.fixed_witness
    rule_lost_file: Flag = True  # faults.traffic
    rule_stopped_together: Flag = True  # mbs.silences
    # Flapping, and one fault against another:
    rule_kind_in_doubt: Flag = True  # mbs.guards
    rule_still_low: Flag = True  # faults.degraded
    rule_hold_down: Flag = True  # mbs.guards
    # Late reports, and sensors:
    rule_in_flight: Flag = True  # mbs.guards
    rule_usual_refusals: Flag = True  # faults.not_serving
    rule_grace: Flag = True  # mbs.guards
    rule_waking: Flag = True  # mbs.guards
    rule_power_change: Flag = True  # mbs.guards
    # Learning during a fault:
    rule_power_cut: Flag = True  # faults.power_cut
    rule_suspect_explains_absence: Flag = True  # predict.neighbours
    rule_last_resort_level: Flag = True  # predict.neighbours
    rule_refusal_taken_back: Flag = True  # faults.not_serving

    # status
    fault_nats: F64 = 11.0  # evidence from which a span is taken for a fault, and not learned from
    together_s: F64 = 60.0  # faults this close in time are one
    known_sightings: I64 = 20  # fewer say too little of where a cell is heard

    # predict.feed
    floor_quantile: F64 = 0.04  # of reports' weakest levels; the very lowest are outliers
    floor_first_step_db: F64 = 3.0  # finds the floor within a few hundred reports
    floor_least_step_db: F64 = 0.02  # goes on following it
    first_period_s: F64 = 3600.0  # 3GPP's longest, until the feed shows its own
    least_period_s: F64 = 0.05  # under 3GPP's shortest
    period_weight: F64 = 0.002  # of one gap, so that the period is a mean over many phones
    longest_gap_periods: F64 = 3.0  # a longer gap is a pause, not a period
    first_jitter_db2: F64 = 2.0  # what 1 dB of noise gives between two readings
    least_jitter_db2: F64 = 0.1  # rounding to whole dB gives this much
    jitter_step: F64 = 0.002  # by which one report moves the median
    first_miss_rate: F64 = 0.2  # pessimistic, until the feed shows its own
    first_miss_rate_samples: I64 = 10  # the weight of that guess
    miss_rate_samples: I64 = 3000  # memory of the running mean
    fading_db: F64 = 7.0  # this far above the floor, fading does not explain a miss

    # predict.phones
    phone_memory_s: F64 = 120.0  # after a longer gap, a phone may be anywhere
    phone_memory_periods: F64 = 8.0  # the same, on a slow feed
    current_misses: I64 = 2  # after more, a level is too old to compare
    step_db: F64 = 7.0  # a level that changes by more starts a new average
    level_reports: I64 = 6  # memory of a level: enough to average out noise
    miss_run_hits: I64 = 24  # memory of the mean run of misses
    mobility_reports: I64 = 8  # memory of the share of reports that moved
    moved_jitters: F64 = 4.5  # a mean squared step of this many medians is a move
    moved_least_db2: F64 = 3.0  # so that a noiseless feed does not move at every report
    moved_most_db2: F64 = 30.0  # so that a feed of drivers still moves
    lone_step_divisor: F64 = 3.0  # one step alone may be that cell's fault
    drift_jitters: F64 = 2.5  # change beyond this many medians is drift, not noise
    unknown_drift_db2: F64 = 25.0  # for a report that shares no cell with the last
    roaming_mobility: F64 = 0.5  # a phone that moves this often is not looked up at each report
    roaming_search_s: F64 = 9.0  # but this often, which saves most searches
    faded_misses: I64 = 6  # a track ends after this run of misses
    faded_misses_per_hit: I64 = 2  # and this many more for each hit
    faded_share: F64 = 0.01  # unless the benchmark gives the cell this share
    record_kept: F64 = 0.9998  # of a track's longest run at each hit, which halves it in 3,500
    record_step: F64 = 4.0  # the most by which one run multiplies it
    hopeless_nats: F64 = 0.004  # after a miss worth less, the next is not worth predicting
    unscored_nats: F64 = 0.5  # assumed of a miss that was not predicted: just under likely
    likely_nats: F64 = 0.6  # after a miss worth more, the cell is still expected

    # predict.benchmark
    row_every_s: F64 = 15.0  # so that one moving phone does not fill a table
    row_every_reports: I64 = 4  # the same, on a fast feed
    row_refined_reports: I64 = 4  # by then the noise has averaged out
    blocks_per_cell: I64 = 9  # mean size of a table, which sets the memory for a cell
    spare_blocks: I64 = 128  # so that a network of a few large cells has deep tables too

    # predict.neighbours
    sketch_below_floor_db: I64 = 4  # the level that stands for an absent cell
    sketch_extra_cell_db: I64 = 4  # distance for each cell that a row adds, past the first
    sketch_most_step_db: I64 = 16  # eight of these must fit in a byte
    shortlist_slack_db: I64 = 22  # rows farther than this behind the best weigh nothing
    shortlist_entries: I64 = 150  # rows times cells, so that short reports get more rows
    own_rows_hidden_s: F64 = 600.0  # a phone's recent past is in its tracks already
    match_most_step_db: F32 = 18.0  # so that one faulty cell does not spoil a match
    match_cost_per_db2: F32 = 0.03  # a Gaussian kernel 5 dB wide
    match_bias_cells: F32 = 2.0  # doubt, in cells, that a common shift is the phone's bias
    tight_cost_per_db2: F32 = 0.12  # a kernel 2 dB wide, which finds the very same place
    absence_cost: F32 = 0.4  # of a cell at the floor that only one of two places hears
    absence_cost_per_db: F32 = 0.22  # and for each dB above the floor
    far_absence_cost: F32 = 2.2  # a flatter line takes over, as strong cells are missed too
    far_absence_cost_per_db: F32 = 0.05  # its slope
    lately_s: F64 = 300.0  # rows this young share the present fading
    suspect_nats: F64 = 8.0  # a silence that is more likely a fault than a move
    suspect_level_nats: F64 = 4.0  # from here on, new levels are not taken as usual
    typical_drop_db: F64 = 15.0  # of a degraded cell
    last_resort_weight: F32 = 0.05  # so that any healthy row outweighs those

    # predict.estimates
    promising_share: F32 = 0.015  # of matching rows; a rarer cell is not worth a prediction
    known_level_share: F32 = 0.005  # of matching rows, for their level to count

    # calibrate.probability
    doubted_hits: F64 = 0.5  # predicted hits that a bin starts with, so that it claims nothing
    doubted_misses: F64 = 1.0  # misses that it starts with, likewise
    credit_hits: F64 = 3000.0  # hits that earn a predicted miss, where misses are too rare to count
    most_credit_misses: F64 = 0.5  # under `doubted_misses`, so the correction stays cautious
    most_correction: F64 = 100.0  # of the odds, upwards
    bin_memory_outcomes: F64 = 400.0  # of the rarer outcome: 5% precision, and still adapting
    bin_memory_hits: F64 = 1e7  # the same for a bin that has hardly a miss
    one_phone_nats: F64 = 9.0  # the most that one phone proves of a cell at the end of its list
    one_phone_db: F64 = 15.0  # the spread of levels after a move that went unnoticed

    # calibrate.bursts
    ordinary_nats: F64 = 2.0  # one silence in seven gets this far by chance
    silence_memory: F64 = 300.0  # a cell's silences that are remembered; the feed's are the square of this

    # calibrate.sampling
    fully_sampled_reports: I64 = 2000  # learned from in full, for a quick start
    least_sample_rate: F32 = 1 / 64  # learning costs several times as much as scoring
    silent_nats: F64 = 3.5  # in a silence this deep, every prediction is learned from
    surprising_run_nats: F64 = 2.0  # and so is what follows a run of misses this unlikely
    all_surprises_reports: I64 = 200_000  # after this, first repeats are thinned out
    surprise_every_reports: I64 = 4  # to one in this many

    # calibrate.training
    learning_rate: F32 = 0.003  # adapts within hours, and keeps what the prior knows
    easy_error: F64 = 0.15  # smaller errors are added up, which saves most steps
    delay_chance: F64 = 0.1  # a miss of a cell this likely may begin an outage
    delay_nats: F64 = 2.5  # if the silence is this deep with it
    trusted_cusum_nats: F64 = 7.0  # a cell more suspect of `degraded` teaches nothing

    # calibrate.threshold
    spare_nats: F64 = 0.7  # of the nat or more by which a score overshoots its threshold
    lowest_peak_nats: F64 = 9.0  # lower peaks do not all reach the MBS stage
    tail_peaks: I64 = 150  # the highest peaks, from which the tail is fitted
    prior_peaks: I64 = 40  # weight of the assumption that the tail is as theory has it
    prior_suspicion_peaks: I64 = 150  # the same for the other two faults, whose few peaks include real, brief faults
    tail_fit_nats: F64 = 1.5  # fall in ln(count) over which the slope is read, short of real faults
    budget_share: F64 = 0.5  # for `outage`; the other faults' scores stay far under theirs
    peak_memory_s: F64 = 14 * 86_400.0  # two weekly cycles

    # fap.scoring
    faint_nats: F64 = 0.15  # a miss worth less is scored only in a long silence
    faint_patience_periods: F64 = 3.0  # that long
    surprising_share: F64 = 0.4  # a cell that so many matching rows list is scored at once

    # faults.outage
    outage_trigger_nats: F64 = 3.6  # more than one chance miss
    emit_every_nats: F64 = 0.25  # smaller misses travel together
    certain_nats: F64 = 40.0  # far past any threshold
    lease_s: F64 = 15.0  # one trigger stands for all sightings in this time
    unused_lease_s: F64 = 6.0  # unheard for one usual report period, a cell's lease is ended
    alone_s: F64 = 20.0  # after this, a phone is named as the only one that hears the cell
    contradicted_nats: F64 = 8.0  # others' misses from which a phone's sightings are doubted
    power_cut_cells: I64 = 5  # that die in one minute under one umbrella, which is no coincidence

    # faults.levels and faults.degraded
    least_drop_db: F64 = 10.0  # the fault is a mixture of drops: this one
    drop_step_db: F64 = 5.0  # and two more, this far apart
    doubted_levels: F64 = 3.0  # added to the healthy count against 1, so an empty bin is no evidence
    level_memory_samples: F64 = 1e5  # of the middle bin
    most_level_nats: F64 = 7.0  # no single level is surer than this
    strong_level_db: F64 = 8.0  # this far above what was expected, a cell is plainly not weak
    still_cells: F64 = 3.0  # with fewer in common, a move cannot be ruled out
    still_db2: F64 = 6.0  # nor if they changed by more
    dominant_db: F64 = 6.0  # a cell this far above the rest is placed poorly by them
    loose_match_nats: F64 = 4.0  # rows whose weight is under exp(−this) match loosely
    least_level_share: F64 = 0.05  # of matching rows, for the benchmark to expect the cell
    unexpected_nats: F64 = 2.0  # against the fault, when it is heard where not even expected
    sinks_db: F64 = 15.0  # a drop takes half the cells this far above the floor under it
    sinks_width_db: F64 = 3.0  # the spread of that
    correlation_discount: F64 = 0.58  # errors of the benchmark repeat from phone to phone
    mature_sightings: I64 = 500  # before this, a few places stand for all in the benchmark
    search_cusum_nats: F64 = 2.0  # from here on, a sighting is worth a search of the benchmark
    degraded_trigger_nats: F64 = 9.0  # half the default threshold
    degraded_emit_every_nats: F64 = 1.0  # smaller changes are not worth a trigger
    degraded_explains_s: F64 = 3600.0  # unheard for longer, a degraded cell is tested like any other
    most_cusum_nats: F64 = 36.0  # bounds the time that an alarm takes to clear
    on_air_nats: F64 = 1.5  # from levels, since misses alone fit an outage as well
    on_air_deficit_nats: F64 = 3.0  # that sum goes no further below 0, so that it recovers
    most_on_air_nats: F64 = 12.0  # and no higher, so that it can fall

    # faults.not_serving
    known_services: I64 = 3  # more than its refusals, for a cell that normally serves
    known_service_s: F64 = 2000.0  # longer than a stand-in for a neighbour that restarts
    service_memory_places: F64 = 2000.0  # of a cell's record
    tell_served_s: F64 = 300.0  # too short for a healthy cell's refusals in another partition to add up
    served_every_reports: I64 = 4  # a phone that stays is by far the commonest case, so it is sampled
    refusal_memory_chances: F64 = 1e6  # of a bin
    least_refusal_nats: F64 = 2.5  # commoner refusals repeat too much to be added up
    most_refusal_nats: F64 = 9.0  # so that an alarm takes two phones
    not_serving_trigger_nats: F64 = 5.0  # more than one ordinary refusal

    # faults.fixed_witness
    fixed_after_s: F64 = 7200.0  # for which a phone has heard a cell; longer than nearly any connection
    record_exponent: F64 = 3.0  # a silence twice as long is eight times as rare, which is a heavy tail
    weak_silence_s: F64 = 3 * 3600.0  # for which a door or the weather may hide a cell near the floor

    # faults.traffic and mbs.silences
    threshold_nats: F64 = 18.27  # follows from the false-alarm budget, which sets it
    traffic_memory_s: F64 = 3600.0  # over which a cell's load is about steady
    quiet_counts_s: F64 = 1800.0  # further ahead, the last hour does not predict the load
    quiet_nats: F64 = 12.0  # reached by chance about every other day
    quiet_short_nats: F64 = 1.0  # by which quiet alone stays under the threshold
    routine_s: F64 = 86_400.0  # in which a cell shows its usual silences
    least_stop_s: F64 = 120.0  # in which a collector restarts, or a neighbour's phone hears the cell
    reporting_s: F64 = 86_400.0  # a cell that served a phone this lately sends its reports to this feed
    alone_share: F64 = 0.5  # of connections; where fewer would vanish with the cell, a stop is a broken link
    file_end_periods: F64 = 1.2  # before a file's end, in which an open connection's last report falls
    file_transfer_s: F64 = 300.0  # after the end of its period
    same_stop_s: F64 = 30.0  # stops this close in time are one event
    collector_cells: I64 = 3  # whose stop at one moment is no coincidence
    cells_per_chance_stop: F64 = 5000.0  # among so many, one more stops at the same moment by chance
    stop_notice_s: F64 = 1200.0  # in which a dead cell's alarm usually comes, and a chance silence ends
    few_open_spreads: F64 = 1.7  # standard deviations under the mean, for the connections open at an outage
    notice_margin: F64 = 2.0  # the load may halve within the hour
    usual_drain_nats: F64 = 2.5  # passed at one outage in twelve

    # faults.coverage
    notice_spreads: F64 = 1.28  # the normal quantile of nine in ten
    night_within_s: F64 = 12 * 3600.0  # a long wait runs into the night, so one of this length is doubled
    place_s: F64 = 100.0  # for which a connected phone stays at one place
    connected_visits: F64 = 5.0  # the new witnesses that a connected one is worth, since it has just heard the cell
    coverage_visits: F64 = 30.0  # give a rate within a fifth
    notice_nats: F64 = 18.0  # about the default threshold
    first_visit_nats: F64 = 0.5  # assumed of a visit, until some are sampled
    coverage_level_weight: F64 = 0.2  # of one visit, in the levels that are shown
    coverage_every_s: F64 = 600.0  # it changes slowly
    coverage_learning_s: F64 = 6 * 3600.0  # after this, a cell with too few visits is a blind spot
    coverage_memory_s: F64 = 2 * 86_400.0  # spans day and night

    # mbs.statistic and mbs.outage_test
    most_window_s: F64 = 900.0  # a pause in the feed must not make the next miss decisive
    stale_reading_s: F64 = 3.0  # a phone may list a cell this long after sensors saw it die
    other_phones: I64 = 3  # needed against one that lists the cell; the test counts up to 3
    leave_out_after_s: F64 = 60.0  # in which a second phone would have confirmed the first
    leave_out_nats: F64 = 3.0  # the prior against a phone that lies

    # mbs.guards
    outage_odds: F64 = 9.0  # against `degraded`, at which an outage is raised without waiting
    most_doubt_s: F64 = 900.0  # in which a phone usually comes close to a small cell
    hold_down_s: F64 = 1800.0  # in which a marginal cell would flap
    hold_down_nats: F64 = 6.0  # about one more phone
    per_miss_discount_nats: F64 = 0.6  # where a cell may well be on the air, only clear misses count
    in_flight_nats: F64 = 3.0  # about one more miss
    grace_s: F64 = 1.0  # reports of one second come in any order
    sensed_grace_s: F64 = 6.0  # one usual report period, as a lease hides sightings
    waking_s: F64 = 120.0  # for sensors to see a cell come back after planned silence
    probation_s: F64 = 300.0  # for other phones to contradict a lone sighting
    probation_nats: F64 = 2.5  # of their misses, which is one clear miss

    # mbs.alarms and mbs.overview
    recheck_s: F64 = 10.0  # for a verdict that has to wait
    degraded_for_s: F64 = 20.0  # for other phones to contradict a level
    source_memory_s: F64 = 3600.0  # a partition that heard a cell this lately may hear it still
    moved_after_s: F64 = 86_400.0  # a cell that only other partitions have heard for so long has moved to them
    suspect_within_nats: F64 = 7.0  # of the threshold, for the state `suspect`
    unobserved_s: F64 = 1800.0  # unheard, for the state `unobserved`
    blind_spot_s: F64 = 86_400.0  # a slower alarm is of no use

    # plans, forgetting and housekeeping
    power_change_slack_s: F64 = 1800.0  # work is seldom done on the minute
    power_change_early_s: F64 = 60.0  # clocks differ
    forget_after_s: F64 = 30 * 86_400.0  # longer than a holiday
    forget_running_s: F64 = 86_400.0  # of running feed too, so that one that resumes keeps its cells
    fap_housekeeping_s: F64 = 300.0  # it visits every cell
    mbs_housekeeping_s: F64 = 120.0  # thresholds follow the feed this closely
    evict_unheard_s: F64 = 1800.0  # in a full table, a new cell has had its chance after this
    evict_share: F64 = 1 / 16  # of a full table, at most, so that most cells go on learning
    least_phones: I64 = 4096  # that a partition may follow
    phones_per_cell: I64 = 16  # that it may follow, if that is more
    most_phones: I64 = 131_072  # 600 MB

    def __init__(self, **changes: float) -> None:
        for name, value in changes.items():
            if name not in (self.dtype.names or ()):
                raise InputError(f"bad setting: `tuning` has no parameter {name!r}")
            kind = type(getattr(self, name))
            if kind is bool and value not in (0, 1):
                raise InputError(f"bad setting: `tuning.{name}` must be true or false")
            if kind is not bool and not (1e-6 <= value <= 1e9 and math.isclose(kind(value), value)):
                raise InputError(f"bad setting: `tuning.{name}` must be a positive {kind.__name__}, at most 1e9")
            setattr(self, name, kind(value))

    @classmethod
    def of(cls, settings: DetectorSettings) -> "Parameters":
        """The `tuning`, and the threshold at which true chances would give the false alarms that are allowed."""
        p = cls(**settings.tuning)
        p.threshold_nats = math.log(86_400 / settings.false_alarms_per_cell_day)
        return p

    def as_array(self) -> Any:
        """The same values as an array of one record, which is how an entry takes them."""
        array = blank(Parameters, 1)
        for name, value in vars(self).items():
            array[name] = value
        return array
