"""The test of a cell's own traffic, for where nobody is left to miss a dead cell.

When a cell's reports have stopped for t seconds, the score is

    (k − 1) × −ln h  +  min(n × ln(1 + t / hour) + ln(hour / n),  bound − n × g / hour)

| k | Connections that were open at its last report, and so ended together |
| h | The chance that a connection ends within one report period |
| n | Connections that began in about the last hour. Only the first half hour without one counts |
| g | Seconds from the last new connection to the last report. They are many where people left one by one |

The bound is ln of the seconds between the cell's own quiet spells, and always under the threshold. So a cell that only
falls quiet, as an office does at night, never passes it. Seconds are those in which the rest of the feed went on.
"""

from typing import Annotated

import numpy as np

from femtowatch.processors.calibrated.faults.fixed_witness import beyond_record_nats
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.feed import Feed
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.triggers import TriggerBuffer, emit
from femtowatch.processors.kernels.compiler import as_int64, hot_kernel
from femtowatch.processors.kernels.records import F32, F64, I32, U8, Fields, Records, Time
from femtowatch.topics.triggers import DEAD, NO_CELL, QUIET, STOPPED, Kind

_SLOTS = 8  # the most connections that count as open
_SILENT = as_int64(Kind.SILENT)


class Traffic(Fields):
    """One cell's own reports. Times that end in `_s` are on the clock `Feed.running_s`."""

    last_ts: Time
    first_s: F64
    last_s: F64
    connected_s: F64  # when a connection last began
    connections: F32  # n, at that time
    periods: F32  # for which they have lasted in all
    alone_share: F32  # of connections, whose reports would be lost with the cell
    longest_s: F64  # of its silences
    wait_s: F64  # learned from stops that soon ended
    late_s: F32  # by which its reports came late after its last silence
    quiet_spells: F64
    site: I32  # its eNB, or 0
    verdict: U8  # on the present silence, as last sent
    phones: Annotated[np.ndarray, "u2", _SLOTS]
    phone_ages_s: Annotated[np.ndarray, "f4", _SLOTS]  # before `last_ts`


@hot_kernel
def serving_without(report: Report, cell: int) -> int:
    """The cell that would serve the phone if this one were dead, or NO_CELL."""
    if cell != report.serving:
        return as_int64(report.serving)
    best_other = 1 if report.cell[0] == cell else 0
    return as_int64(report.cell[best_other] if best_other < report.listed else NO_CELL)


@hot_kernel
def outlives(p: Parameters, traffics: Records[Traffic], report: Report, cell: int) -> bool:
    """Whether the feed would have the report without the cell: the phone is on, or would go to, one that reports."""
    other = serving_without(report, cell)
    return cell != report.serving or (other != NO_CELL and traffics[other].last_ts > report.ts - p.reporting_s)


@hot_kernel
def is_witness(p: Parameters, traffics: Records[Traffic], report: Report, cell: int) -> bool:
    """Whether the report would count in full against the cell if it were dead. One of a single cell would not."""
    return report.listed > 2 and outlives(p, traffics, report, cell)


@hot_kernel
def add_report(
    p: Parameters, feed: Feed, traffics: Records[Traffic], report: Report, is_new: bool, triggers: TriggerBuffer
) -> None:
    """Count a report of the serving cell. `is_new` says that its phone's last report was not on that cell.

    A phone that is handed back and forth at the cell's edge is one connection.
    """
    traffic = traffics[report.serving]
    if report.serving < 0 or report.ts < traffic.last_ts - feed.period_s:
        return
    if traffic.connections == 0:
        traffic.first_s = traffic.last_s = feed.running_s
    _end_silence(p, feed, traffic, report, triggers)
    step_s = min(max(report.ts - traffic.last_ts, 0.0), p.traffic_memory_s)
    slot = 0
    for at in range(_SLOTS):
        traffic.phone_ages_s[at] += step_s
        is_older = traffic.phones[slot] != report.phone and traffic.phone_ages_s[at] > traffic.phone_ages_s[slot]
        if is_older or traffic.phones[at] == report.phone:
            slot = at
    if (is_new and traffic.phones[slot] != report.phone) or traffic.connections == 0:
        kept = np.exp((traffic.connected_s - feed.running_s) / p.traffic_memory_s)
        traffic.connections = kept * traffic.connections + 1
        traffic.periods *= kept
        traffic.connected_s = feed.running_s
        is_alone = not outlives(p, traffics, report, as_int64(report.serving))
        traffic.alone_share += (is_alone - traffic.alone_share) / traffic.connections
    # A phone that reports more often than the feed's period does not make connections seem longer.
    traffic.periods += min(traffic.phone_ages_s[slot] / feed.period_s, 1.0)
    traffic.phones[slot] = report.phone
    traffic.phone_ages_s[slot] = 0.0
    traffic.last_ts = max(traffic.last_ts, report.ts)
    traffic.last_s = feed.running_s


@hot_kernel
def _end_silence(p: Parameters, feed: Feed, traffic: Traffic, report: Report, triggers: TriggerBuffer) -> None:
    """Learn from a silence. One that may have been a fault moves each record by a step only."""
    silent_s = feed.running_s - traffic.last_s
    kept = 1 / (1 + silent_s / p.peak_memory_s)
    traffic.longest_s = max(
        kept * traffic.longest_s,
        min(silent_s, p.record_step * traffic.longest_s) if traffic.verdict >= STOPPED else silent_s,
    )
    traffic.wait_s *= kept
    traffic.quiet_spells *= kept
    if traffic.verdict:
        traffic.late_s = report.stamp - report.ts
        emit(triggers, report, _SILENT, as_int64(report.serving), report.ts, 0.0)
    if traffic.verdict == DEAD and silent_s < p.quiet_counts_s:
        traffic.wait_s = 2 * min(_usual_wait_s(p, feed, traffic), silent_s)
    if traffic.verdict <= QUIET and silent_s >= p.quiet_counts_s:
        traffic.quiet_spells += _quiet_nats(p, traffic, silent_s) > p.threshold_nats - 2 * p.quiet_short_nats
    traffic.verdict = 0


@hot_kernel
def review(p: Parameters, feed: Feed, traffic: Traffic, report: Report, cell: int, triggers: TriggerBuffer) -> None:
    """Judge a cell's silence, and send the verdict if it has risen. Call it for each cell every few seconds."""
    silent_s = feed.running_s - traffic.last_s - traffic.late_s
    if silent_s < p.longest_gap_periods * feed.period_s or traffic.connections == 0 or traffic.verdict == DEAD:
        return
    if not traffic.verdict and feed.paused_s >= traffic.last_s > feed.paused_s - p.least_stop_s:
        traffic.phone_ages_s[:] = np.inf  # the whole feed stopped, so nobody saw how the connections ended
    connections = _open(feed, traffic)
    bound_nats = _bound_nats(p, traffic) - _drained_nats(p, traffic)
    score = _ending_nats(traffic, connections) + min(_quiet_nats(p, traffic, silent_s), bound_nats)
    verdict = QUIET if score >= p.quiet_nats else 0
    if score >= p.threshold_nats:
        # An earlier verdict goes first, so that the MBS stage knows by then of all cells that stopped with this one.
        has_waited = traffic.verdict > 0 and silent_s >= max(
            _usual_wait_s(p, feed, traffic), lost_file(p, feed, traffic)
        )
        verdict = DEAD if has_waited and traffic.alone_share > p.alone_share else STOPPED
    elif _is_overdue(p, feed, traffic, silent_s):
        verdict = STOPPED
    if verdict > traffic.verdict:
        traffic.verdict = verdict
        row = emit(triggers, report, _SILENT, cell, traffic.last_ts, score)
        row.phone = verdict
        row.expected = connections
        row.observed = traffic.site


@hot_kernel
def lost_file(p: Parameters, feed: Feed, traffic: Traffic) -> float:
    """Rule: reports that stop just where a file would end are more likely lost. Returns the seconds to wait for more.

    That is two more files of the longest period that ends there, or one if that is an hour, and time for its transfer.
    """
    for file_s in (3600.0, 900.0, 300.0):
        if p.rule_lost_file and -traffic.last_ts % file_s <= p.file_end_periods * feed.period_s:
            return min(2 * file_s, 3600.0) + p.file_transfer_s
    return 0.0


@hot_kernel
def notice_s(p: Parameters, feed: Feed, traffic: Traffic) -> float:
    """How soon the test would find an outage at which unusually few connections are open; inf if it would not."""
    share = np.exp((traffic.connected_s - feed.running_s) / p.traffic_memory_s)
    usual = share * traffic.periods * feed.period_s / p.traffic_memory_s
    ending_nats = _ending_nats(traffic, min(int(usual - p.few_open_spreads * np.sqrt(usual) + 1), _SLOTS))
    needed_nats = p.threshold_nats - ending_nats
    if needed_nats > _bound_nats(p, traffic) - p.usual_drain_nats or traffic.alone_share <= p.alone_share:
        return np.inf
    lacking_nats = needed_nats - _quiet_nats(p, traffic, 0.0)
    quiet_s = p.traffic_memory_s * np.expm1(lacking_nats / (share * traffic.connections))
    if quiet_s > p.quiet_counts_s:
        return np.inf
    return p.notice_margin * max(quiet_s, _usual_wait_s(p, feed, traffic)) + traffic.late_s


@hot_kernel
def _open(feed: Feed, traffic: Traffic) -> int:
    count = 0
    for at in range(_SLOTS):
        count += traffic.phone_ages_s[at] < feed.period_s
    return count


@hot_kernel
def _ending_nats(traffic: Traffic, connections: int) -> float:
    return max(connections - 1, 0) * np.log(max(traffic.periods / (traffic.connections + 1), 1.0))


@hot_kernel
def _quiet_nats(p: Parameters, traffic: Traffic, silent_s: float) -> float:
    absent_nats = traffic.connections * np.log1p(min(silent_s, p.quiet_counts_s) / p.traffic_memory_s)
    return absent_nats + np.log(p.traffic_memory_s / traffic.connections)


@hot_kernel
def _drained_nats(p: Parameters, traffic: Traffic) -> float:
    return traffic.connections * (traffic.last_s - traffic.connected_s) / p.traffic_memory_s


@hot_kernel
def _bound_nats(p: Parameters, traffic: Traffic) -> float:
    watched_s = min(max(traffic.last_s - traffic.first_s, p.routine_s), p.peak_memory_s)
    return min(p.threshold_nats - p.quiet_short_nats, np.log(watched_s / traffic.quiet_spells))


@hot_kernel
def _usual_wait_s(p: Parameters, feed: Feed, traffic: Traffic) -> float:
    return max(p.least_stop_s, p.longest_gap_periods * feed.period_s, traffic.wait_s)


@hot_kernel
def _is_overdue(p: Parameters, feed: Feed, traffic: Traffic, silent_s: float) -> bool:
    """Whether it is silent far longer than ever before. Unless it stopped in full flow, a day must have shown that."""
    watched_s = traffic.last_s - traffic.first_s
    has_drained = traffic.connections >= 2 and _drained_nats(p, traffic) >= p.usual_drain_nats
    in_full_flow = _open(feed, traffic) > 2 or not has_drained
    is_steady = in_full_flow and traffic.longest_s < _usual_wait_s(p, feed, traffic)
    if watched_s < (p.fixed_after_s if is_steady else p.routine_s):
        return False
    return beyond_record_nats(p, watched_s, silent_s, traffic.longest_s + feed.period_s) >= p.threshold_nats
