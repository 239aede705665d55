"""The chance that a healthy cell is in a report, learned online from traffic that labels itself.

A small neural network gives the odds. They are then corrected by how often such odds have come true on this
feed, pessimistically, so that confidence has to be earned and a cold start claims nothing.
"""

import numpy as np

from femtowatch.processors.calibrated.compiled import Record, kernel
from femtowatch.processors.calibrated.layout import FEATURES, HIDDEN, ODDS_BINS, ROW_WIDTH, SECOND
from femtowatch.processors.calibrated.phones import is_current

_HITS, _MISSES, _PREDICTED_HITS, _PREDICTED_MISSES = range(4)
_LOG_COUNT = np.log1p(np.arange(256)).astype(np.float32)
_EASY_ERROR = 0.01
_EASY_STRIDE = 8


@kernel
def _log_count(count: int) -> np.float32:
    return _LOG_COUNT[min(count, 255)]


@kernel
def _squash(value: float, scale: float) -> np.float32:
    """Linear near zero and bounded by 2, so that no feed takes the network far from what it has seen."""
    return np.float32(2) * np.float32(value) / (np.float32(2 * scale) + abs(np.float32(value)))


@kernel
def _describe(pool: Record, work: Record, phone: Record, track: Record) -> None:
    """Fill in the features. They are the same whether or not the cell is in the report."""
    x = work.features
    position = track.listed_at
    others = min(work.listed - (position >= 0), ROW_WIDTH - 1)
    best_dbm = work.level_dbm[int(position == 0)] if others else pool.floor_dbm
    worst_dbm = work.level_dbm[others - 1 + (0 <= position < others)] if others else pool.floor_dbm
    common, shift, change, gone, new = work.common, work.shift_db, work.change_db2, work.gone, work.new
    if position < 0:
        gone -= np.float32(track.hits > 0 and track.run == 0)
    elif is_current(track):
        step = work.level_dbm[position] - track.level_dbm
        common, shift, change = common - np.float32(1), shift - step, change - step * step
    else:
        new -= np.float32(track.hits == 0)
    for at in range(FEATURES):
        x[at] = 0
    x[0] = 1
    x[1] = others * 0.25 - 1
    x[2] = others == ROW_WIDTH - 1
    x[3] = _squash(best_dbm - pool.floor_dbm - 25, 15.0)
    x[4] = _squash(worst_dbm - pool.floor_dbm, 8.0)
    x[5] = 0.4 * _log_count(np.int64(phone.reports))
    x[6] = 0.5 * _log_count(np.int64(phone.place_reports))
    x[7] = phone.mobility
    x[8] = _squash(np.sqrt(pool.jitter_db2), 2.0)
    if phone.reports:
        x[9] = _squash(np.sqrt(np.float64(work.gap_s)), 3.0)
        x[10] = _squash(np.sqrt(max(change, 0.0) / common), 2.5) if common else 1.5
        x[11] = _squash(np.float64(shift / (common + 1)), 3.0)
        x[12] = 0.5 * _log_count(np.int64(common))
        x[13] = _squash(gone / (1 + 0.1 * common), 1.5)
        x[14] = _squash(new / (1 + 0.1 * common), 1.5)
    x[15] = 0.7 * _log_count(np.int64(track.run))
    x[16] = 0.7 * _log_count(np.int64(track.place_misses))
    x[17] = _squash(np.float64(track.expected_hits), 0.7)
    x[18] = 3 * np.sqrt(pool.miss_rate) - 1
    if track.hits:
        x[19] = track.run == 0
        x[20] = 0.5 * _log_count(np.int64(track.hits))
        x[21] = 0.5 * _log_count(np.int64(track.place_hits))
        x[22] = track.presence
        x[23] = _squash(track.level_dbm - pool.floor_dbm - 2, 4.0)
        x[24] = _squash(np.float64(track.level_dbm - worst_dbm), 8.0)
        x[25] = _squash(np.float64(track.level_dbm - best_dbm), 10.0)
        x[26] = track.was_strongest
        x[27] = _squash(np.float64(track.drift), 6.0)
    if track.looked:
        x[28] = 1
        x[29] = 0.3 * track.with_wide + 0.6
        x[30] = 0.3 * track.without_wide + 0.6
        x[31] = 0.15 * track.with_narrow + 1.3
        x[32] = 0.15 * track.without_narrow + 1.3
        x[33] = _squash(np.float64(track.with_narrow - track.without_narrow), 3.0)
        x[34] = 2 * track.share
        x[35] = 0.3 * track.with_lately
        x[36] = 0.3 * track.since_wide
        x[37] = 2 * track.since_narrow
        if track.share > 0:
            x[38] = _squash(track.usual_dbm - pool.floor_dbm - 2, 6.0)
            x[39] = _squash(np.float64(track.usual_dbm - best_dbm), 10.0)


@kernel
def _dot(weights: np.ndarray, inputs: np.ndarray) -> np.float32:
    total = np.float32(0)
    for at in range(len(inputs)):
        total += weights[at] * inputs[at]
    return total


@kernel
def _add_scaled(target: np.ndarray, scale: np.float32, source: np.ndarray) -> None:
    for at in range(len(source)):
        target[at] += scale * source[at]


@kernel
def _log_odds(pool: Record, work: Record) -> float:
    for unit in range(HIDDEN):
        work.hidden[unit] = max(_dot(pool.first_weights[unit], work.features), np.float32(0))
    for unit in range(SECOND):
        work.second[unit] = max(_dot(pool.second_weights[unit], work.hidden) + pool.second_bias[unit], np.float32(0))
    return min(max(_dot(pool.last_weights, work.second) + pool.last_bias, -12.0), 13.0)


@kernel
def _descend(pool: Record, work: Record, step: np.float32) -> None:
    """One step of gradient descent on the log loss of the last prediction."""
    for unit in range(HIDDEN):
        work.hidden_error[unit] = 0
    for unit in range(SECOND):
        if work.second[unit] > 0:
            error = step * pool.last_weights[unit]
            _add_scaled(work.hidden_error, error, pool.second_weights[unit])
            _add_scaled(pool.second_weights[unit], error, work.hidden)
            pool.second_bias[unit] += error
    _add_scaled(pool.last_weights, step, work.second)
    pool.last_bias += step
    for unit in range(HIDDEN):
        if work.hidden[unit] > 0:
            _add_scaled(pool.first_weights[unit], work.hidden_error[unit], work.features)


@kernel
def _bin(phone: Record, track: Record, log_odds: float) -> int:
    """Predictions are checked apart for first misses, repeated ones, and cells that only the benchmark expects."""
    if track.hits:
        situation = min(track.run, 2) + (track.run > 4)
    else:
        situation = 4 + (track.expected_hits > 0.2 or phone.place_reports > 0)
    return situation * ODDS_BINS + min(max(int((log_odds + 6.0) / 1.5), 0), ODDS_BINS - 1)


@kernel
def _corrected_nats(pool: Record, number: int, log_odds: float) -> float:
    counts = pool.outcomes[number]
    hits_ratio = counts[_HITS] / (counts[_PREDICTED_HITS] + 2.0)
    misses_ratio = counts[_PREDICTED_MISSES] / (counts[_MISSES] + 1.0)
    return np.log1p(np.exp(log_odds) * min(hits_ratio * misses_ratio, 20.0))


@kernel
def miss_nats(pool: Record, work: Record, phone: Record, track: Record) -> float:
    """The log-likelihood ratio of a miss, dead against healthy: -ln(1 - p)."""
    _describe(pool, work, phone, track)
    log_odds = _log_odds(pool, work)
    return _corrected_nats(pool, _bin(phone, track, log_odds), log_odds)


@kernel
def learn(pool: Record, work: Record, phone: Record, track: Record, cell: Record) -> float:
    """Learn from whether the cell was in the report. Returns what a miss was worth."""
    _describe(pool, work, phone, track)
    log_odds = _log_odds(pool, work)
    number = _bin(phone, track, log_odds)
    nats = _corrected_nats(pool, number, log_odds)
    chance = 1 / (1 + np.exp(-log_odds))
    heard = track.listed_at >= 0
    counts = pool.outcomes[number]
    counts[_HITS if heard else _MISSES] += 1
    counts[_PREDICTED_HITS] += chance
    counts[_PREDICTED_MISSES] += 1 - chance
    if min(counts[_HITS], counts[_MISSES]) > 400 or counts[_HITS] > 1e6:
        for column in range(4):
            counts[column] /= 2
    if not heard and log_odds > 4.5:
        cell.boldest_bin = number + 1

    if (
        track.run == 0
        and track.hits
        and not (work.moved or track.was_strongest)
        and track.level_dbm > pool.floor_dbm + 5
    ):
        pool.miss_rate_samples += 1
        pool.miss_rate += (1 - heard - pool.miss_rate) / min(pool.miss_rate_samples + 10, 5000)

    error = heard - chance
    pool.samples += 1
    pool.loss -= np.log(chance if heard else 1 - chance)
    if abs(error) < _EASY_ERROR:
        pool.easy_samples += 1
        error *= _EASY_STRIDE * (pool.easy_samples % _EASY_STRIDE == 0)
    if error != 0:
        _descend(pool, work, np.float32(pool.learning_rate * error))
    return nats


@kernel
def retract(pool: Record, cell: Record) -> None:
    """Take back the surprise that began a real outage; it was not healthy traffic after all."""
    if cell.boldest_bin > 0:
        counts = pool.outcomes[cell.boldest_bin - 1]
        counts[_MISSES] = max(counts[_MISSES] - 1, 0.0)
        cell.boldest_bin = 0
