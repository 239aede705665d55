"""Every tuned number of sensing, with its unit and its reason.

What an operator sets is in `settings.py`. Array sizes and guards against rounding stay beside the
code that needs them. Kernels read these values at run time, so trying another compiles nothing:

>>> parameters = SensingParameters(monitor=MonitorParameters(hold_s=30))
>>> parameters.monitor.hold_s, parameters.adaptive.switch_z2
(30, 24.0)

Pass the result to `SensingStage`. A name ends in its unit: `_s` is seconds, `_z2` a squared
z-score, and `_nats` the natural logarithm of a likelihood ratio. A `_round` is as many
observations as a band has sensors, which is one step if none is missing.
"""

import math
from typing import NamedTuple

PASSED_AT_RUN_TIME = True  # so an edit here leaves the compiled kernels valid

_HOUR_S = 3600.0
_DAY_S = 24 * _HOUR_S


class StepParameters(NamedTuple):
    """When a step is complete (`steps.py`)."""

    awaited_rounds: int = 4  # a sensor that skips a few steps is still waited for
    alike_steps: int = 3  # first steps with the same sensors, which show who to wait for
    regular_steps: int = 16  # complete steps in a row, after which a missing sensor has stopped
    stalled_s: float = 120.0  # least silence of a stalled band: several usual periods
    disorder_memory_s: float = 600.0  # so that one late burst does not slow steps for ever
    disorder_margin: float = 2.0  # the wait over the disorder seen, as worse may come


class RetentionParameters(NamedTuple):
    """How long names and bands are kept (`band.py`, `stage.py`)."""

    listed_rounds: int = 4  # a transmitter unlisted for longer has no current estimate
    crowded_rounds: int = 16  # a name unseen for longer makes room in a full band
    forgotten_rounds: int = 16_384  # and in any band: days, so that a repair keeps its history
    tidy_steps: int = 1024  # between searches for those, which copy the band's arrays
    idle_band_s: float = _HOUR_S  # a band silent for longer makes room for new ones
    eviction_period_s: float = 60.0  # a flood must not make every message search the bands


class AdaptiveParameters(NamedTuple):
    """The default estimator (`estimators/adaptive.py`, `estimators/support.py`)."""

    switch_z2: float = 24.0  # a false switch discards a long history, so is rarer than a false on
    on_z2: float = 11.0  # an idle transmitter passes this in about one step in 2,000
    tie_z2: float = 8.0  # a jump this near the largest may be the true one
    # Slack and limit, in standard deviations, of a CUSUM for a shift of 1, and one for 0.25.
    fast_cusum_slack: float = 0.5
    fast_cusum_limit: float = 13.0
    slow_cusum_slack: float = 0.125
    slow_cusum_limit: float = 42.0
    cusum_tie_share: float = 0.7  # of its limit: a CUSUM this far up may be the true drift
    forgetting: float = 1 - 1e-4  # per step; near 1, since switches are handled by the tests
    # Where errors persist, many steps say no more than one does. These apply in that limit.
    persistent_memory_steps: float = 20.0
    persistent_on_z2: float = 3.0  # for each step of age
    persistent_switch_cut: float = 0.8  # share off `switch_z2`: steady errors make no jumps
    outlier_share: float = 0.25  # an outlier's removal leaves at most this of what a switch does
    # Readings so far under their supposed noise show that it was learned from an outlier.
    restart_probability: float = 1e-9
    restart_variance_ratio: float = 1e-4
    alike_ratio: float = 3.0  # explained over unexplained variance, for `ambiguous` transmitters


class NoiseParameters(NamedTuple):
    """The default estimator's noise model (`estimators/noise.py`)."""

    clip_z2: float = 9.0  # so that one outlier cannot inflate a variance
    memory_steps: float = 100.0  # enough to know a sensor's variance within about 15%
    stated_freedom: float = 10.0  # degrees of freedom that a stated `noise_var` is worth
    stated_step: float = 1.2  # most factor by which one `noise_var` moves the stand-in for readings without one
    # Underrated noise passes for a switch at every step and leaves no residual, so each switch
    # counts as a residual of this size.
    switch_z2: float = 3.0
    gain_rate: float = 0.15  # per step; fast, since each switch changes which gains matter
    gain_seed_share: float = 0.03  # of the variance, from which `gain_var` can grow
    max_gain_var: float = 4.0  # over the squared reading; beyond it the gains say nothing
    chance_correlation: float = 0.3  # of successive residuals, which white noise can reach
    persistent_share: float = 0.5  # above it, residuals jump with a switch and are not noise
    # A sensor's factor is learned at the rate `sensor_rate / (samples + sensor_prior_samples)`,
    # which favours recent samples and keeps the first few from deciding it.
    sensor_rate: float = 3.0
    sensor_prior_samples: float = 30.0
    persistence_prior_pairs: float = 20.0  # of uncorrelated residuals, for the same reason


class ChangeParameters(NamedTuple):
    """Finding a step change in the sensors' levels (`outage/change_point.py`)."""

    change_nats: float = 9.0  # noise passes one test with a probability under exp(−9)
    expected_change_nats: float = 2.0  # the same where a transmitter's own sensor has stopped or started
    own_sensor_steps: int = 3  # within which that is taken to go with a change, since sensors read at their own times
    longest_after_steps: int = 24  # how far back a change is looked for, which bounds the cost
    # The level before a change is the mean of `before_steps`, and `before_per_after` more for each
    # step after it. More would add more slow fading than they take noise away.
    before_steps: int = 8
    before_per_after: int = 4
    warm_up_samples: int = 8  # fewer give no usable variance
    memory_samples: float = 200.0  # enough to know a variance within about 10%
    recency: float = 3.0  # the n-th sample has about this over n as weight, so early ones fade
    doubt_samples: float = 30.0  # a variance from n samples is widened by 1 + this / n
    clip_ratio: float = 12.0  # most for a sample over the variance, so a switch is not learned
    change_clip_ratio: float = 3.0  # the same at a step that is known to be a change
    review_steps: int = 32  # between checks of the variance against the median, which sort
    max_over_median: float = 7.0  # variance over the median sample; normal noise has 2.2
    fading_lag_steps: int = 4  # between the readings that measure slow fading
    fading_margin: float = 1.25  # lagged over successive variance that chance alone can give
    resolution_share: float = 0.005  # of a level: no link is steadier than 0.02 dB


class GainErrorParameters(NamedTuple):
    """How wrong stated gains are (`outage/likelihood.py`).

    An error is the standard deviation of a gain's natural logarithm: 0.23 is 1 dB.
    """

    finest: float = 0.1  # the least that is ever assumed, as fading alone gives some
    prior_spread: float = 0.3  # of the error's logarithm about that of `gain_error_db`
    prior_floor: float = 0.06  # density of smaller errors, which gives them one chance in four
    quantile: float = 0.7  # of the posterior; over a half, since too small an error misleads


class AttributionParameters(NamedTuple):
    """Which transmitters made a change (`outage/attribution.py`)."""

    max_transitions: int = 8  # at one step, which bounds the search
    most_power: float = math.inf  # that one transmitter can lose or gain
    joint_nats: float = 4.0  # most prior cost of each further one: a power cut takes many at once
    lone_sensor_nats: float = 4.0  # lead at which one faulty sensor is the better explanation
    moved_z: float = 2.0  # a transmitter is tried only if a sensor that hears it moved so far
    measured_error: float = 0.15  # of gains that a switch has measured: somewhat over `finest`
    # Each recent switch makes one that does not match the measured gains this much less likely, up to a limit, since
    # antennas do get moved.
    match_nats: float = 3.0
    max_match_nats: float = 18.0
    least_gain_share: float = 0.05  # one noisy switch cannot cut a gain to less than this


class DutyCycleParameters(NamedTuple):
    """Whether a transmitter normally stays on (`outage/duty_cycle.py`)."""

    steady_change_s: float = 90 * _DAY_S  # assumed time between a steady transmitter's changes
    longest_gap_s: float = 300.0  # a longer gap in the feed is not time on the air
    run_ratio: float = 4.0  # a steady run over the longest routine one, as runs vary in length
    max_doublings: int = 5  # of `steady_after_s`, so that a day on the air is always enough
    repeat_s: float = 7 * _DAY_S  # a second fault within this is routine, such as nightly sleep
    change_memory_s: float = 6 * _HOUR_S  # so that the rate of changes follows the time of day
    max_change_probability: float = 0.3  # in one step, so that every change needs some evidence


class MonitorParameters(NamedTuple):
    """What is sent to the MBS stage, and when (`outage/monitor.py`)."""

    hold_s: float = 15.0  # a fall must last this long, and two steps, or it is a glitch
    longest_wait_s: float = 50.0  # for more readings of a faint change, to alarm within a minute
    warm_up_steps: int = 32  # until the noise is known, earlier falls may have passed unseen
    off_share: float = 0.02  # of its power or less (17 dB down) is off, not merely weaker
    still_on_nats: float = 2.5  # evidence of more power than that, which rules out an outage
    # A fall is a first only if earlier ones could not have passed unseen. So it must stand well
    # clear of the noise, at sensors that have watched for a share of `steady_after_s`.
    clear_chi2: float = 80.0
    established_share: float = 0.5
    clear_hint_nats: float = 5.0  # or its own sensor must have stopped, and have seldom done so before
    obvious_chi2: float = 800.0  # a change this clear gains nothing from more readings
    off_nats: float = 0.5  # by which off must be likelier than half power (`outage/remainder.py`)
    least_lost_power: float = 0.33  # total powers: of its usual power, for a cell to be off; scans err
    changed_nats: float = 0.5  # total powers: the log odds of a lesser change, at which estimates show it
    least_nats: float = 12.0  # weaker evidence is not sent, as the gain model is rough
    max_nats: float = 40.0  # nor is the model trusted beyond this
    sure_nats: float = 12.0  # to say that a transmitter is on, which can clear an alarm
    return_nats: float = 3.0  # a return is expected, and needs less
    least_return_share: float = 0.25  # of the lost power; less may be a neighbour's gain error
    co_failure_probability: float = 0.5  # that a FAP's own sensor stops when the FAP fails
    least_prior_nats: float = 1.0  # left after that hint, so that it never decides alone
    heartbeat_s: float = 60.0  # between reports that a transmitter is on
    verify_s: float = 600.0  # between the costly fits behind them
    most_verified: int = 16  # at one heartbeat, which lets a full band be verified in `verify_s`
    verify_steps: int = 8  # averaged for such a fit
    reference_deviations: float = 3.0  # of noise, counted against a reference sensor
    reference_share: float = 0.5  # of the transmitter's part in that reading: midway to off
    watched_z: float = 5.0  # total powers: a cell counts as watched if its fall would be this clear at one sensor
    notice_steps: float = 3.0  # in which the fall of a watched transmitter is raised, if that is over `longest_wait_s`
    duty_cycle_steps: int = 16  # between updates of the duty cycles, which saves time


class ScanParameters(NamedTuple):
    """What is learned of each link from scans (`scans/`)."""

    level_memory_scans: float = 4.0  # halves a scan's noise, and still follows doors and furniture
    share_memory_scans: float = 200.0  # of how often a link is listed
    gain_update_steps: int = 16  # between corrections of a band's stated gains, which visit every link
    least_link_share: float = 0.25  # of scans; a rarer cell's mean level is not its true one
    most_hint_nats: float = 7.0  # for a cell's own scans stopping: under half of what an alarm needs
    forget_link_s: float = 7 * _DAY_S  # longer than a repair
    forget_sensor_s: float = 30 * _DAY_S  # longer than a holiday
    coverage_every_s: float = 300.0  # it visits every link
    known_hits: int = 20  # as the detector asks, before a cell's absence means anything
    notice_nats: float = 15.0  # about the default threshold, less what the wait for a scan adds
    most_miss_nats: float = 4.0  # misses come in runs, so no link is trusted further
    coverage_change: float = 1.25  # a time to notice that changed by less is not sent again


class ScheduleParameters(NamedTuple):
    """When a sensor is late, and what that is worth (`scans/schedules.py`)."""

    period_memory_messages: float = 8.0
    late_periods: float = 1.2  # after its last message, which allows for some jitter
    sure_periods: float = 1.5  # by then the others have shown whether they go on
    stopped_periods: float = 6.0  # after which it watches nothing, and its stop is old news
    known_messages: int = 8  # fewer do not show a schedule
    memory_messages: float = 1e6  # of all sensors together
    coincidences: int = 1  # other stops at the same time that may be faults of their own
    co_failure_probability: float = 0.5  # that a cell's own sensor stops when the cell fails


class TotalPowerParameters(NamedTuple):
    """Total powers (`total_power.py`)."""

    noise_mw: float = 3e-13  # on one subcarrier: −125 dBm, for 15 kHz and a noise figure of 7 dB
    noise_share: float = 0.1  # of a total: its error, from which the RLS begins to learn
    least_share: float = 0.08  # of a total; the loss of less is hidden by noise and fading
    most_meters: int = 8  # of one cell, so that a macrocell does not fill its band
    late_steps: float = 1.2  # of silence, after which a sensor has stopped
    brief_steps: float = 4.0  # a shorter stop is no outage of its cell, and a longer one is old news
    coincidences: int = 1  # other sensors that stop at the same time, and may have faults of their own
    least_step_s: int = 5  # of faster readings, a step uses the last
    estimate_every_s: float = 20.0
    moved_s: float = _HOUR_S  # after a change, for which the RLS gives a cell's power; scans then have the new level
    off_nats: float = 8.0  # of missed scans, after which a cell's power is 0
    forget_s: float = _DAY_S  # of a sensor's silence


class SensingParameters(NamedTuple):
    steps: StepParameters = StepParameters()
    retention: RetentionParameters = RetentionParameters()
    adaptive: AdaptiveParameters = AdaptiveParameters()
    noise: NoiseParameters = NoiseParameters()
    change: ChangeParameters = ChangeParameters()
    gain_error: GainErrorParameters = GainErrorParameters()
    attribution: AttributionParameters = AttributionParameters()
    duty_cycle: DutyCycleParameters = DutyCycleParameters()
    monitor: MonitorParameters = MonitorParameters()
    scans: ScanParameters = ScanParameters()
    schedules: ScheduleParameters = ScheduleParameters()
    total_power: TotalPowerParameters = TotalPowerParameters()

    def for_totals(self) -> "SensingParameters":
        """Those of a band of total powers, in which a cell's usual power is 1."""
        return self._replace(
            # A total fades by a dB or more in an hour, so only a few readings on each side of a change are compared.
            change=self.change._replace(longest_after_steps=4, before_steps=6, before_per_after=0),
            monitor=self.monitor._replace(obvious_chi2=0.0),
            attribution=self.attribution._replace(most_power=3.0),  # which allows for the error of a scan
        )


DEFAULTS = SensingParameters()
