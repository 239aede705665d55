"""The chance that a healthy cell is in a report, learned online from traffic that labels itself.

A small neural network gives the odds. They are then corrected by how often such odds have come true on this
feed, pessimistically, so that confidence has to be earned and a cold start claims nothing.
"""

import numpy as np

from femtowatch.processors.calibrated import network
from femtowatch.processors.calibrated.compiled import Record, kernel, whole
from femtowatch.processors.calibrated.features import describe, learn_miss_rate
from femtowatch.processors.calibrated.layout import FAULT_NATS, FEATURES, LESSONS, ODDS_BINS

_HITS, _MISSES, _PREDICTED_HITS, _PREDICTED_MISSES = range(4)
_BOLD_LOG_ODDS = 4.5  # the edge of a bin
_HOLD_NATS = 2.5
_TRUSTED_WEAKNESS = 7.0
_LESSON_SCALE = 32  # held features are bytes
_EASY_ERROR = 0.15


@kernel
def _bin(work: Record, phone: Record, track: Record, log_odds: float) -> int:
    """Predictions are checked apart by the misses so far, and by how far above the list's end the cell should be."""
    if track.hits:
        situation = min(track.run, 3) + (track.run > 5)
    else:
        situation = 5 + (track.expected_hits > 0.2 or phone.place_reports > 0)
    situation = situation * 3 + (work.margin_db > 4) + (work.margin_db > 9)
    return situation * ODDS_BINS + min(max(int((log_odds + 6.0) / 1.5), 0), ODDS_BINS - 1)


@kernel
def _corrected_nats(pool: Record, number: int, log_odds: float) -> float:
    counts = pool.outcomes[number]
    hits_ratio = counts[_HITS] / (counts[_PREDICTED_HITS] + 2.0)
    misses_ratio = (counts[_PREDICTED_MISSES] + min(counts[_HITS] / 3000, 0.5)) / (counts[_MISSES] + 1.0)
    return np.log1p(np.exp(log_odds) * min(hits_ratio * misses_ratio, 20.0))


@kernel
def is_trusted(cell: Record) -> bool:
    """Suspects are left out of learning before the answer is looked at, so no fault is learned and nothing biased."""
    return cell.evidence < FAULT_NATS and cell.weakness < _TRUSTED_WEAKNESS and cell.lessons < LESSONS


@kernel
def _is_bold(track: Record, log_odds: float) -> bool:
    """First misses this unlikely are too rare to be sampled, so all are counted, against the hits' weights."""
    return track.hits > 0 and track.run == 0 and log_odds >= _BOLD_LOG_ODDS


@kernel
def _count(pool: Record, number: int, heard: bool, chance: float, weight: float) -> None:
    counts = pool.outcomes[number]
    counts[_HITS if heard else _MISSES] += weight
    counts[_PREDICTED_HITS] += weight * chance
    counts[_PREDICTED_MISSES] += weight * (1 - chance)
    if min(counts[_HITS], counts[_MISSES]) > 400 or counts[_HITS] > 1e7:
        for column in range(4):
            counts[column] /= 2


@kernel
def _hold(work: Record, cell: Record, number: int, chance: float) -> None:
    """A surprising miss may begin an outage, so it waits until the cell is heard. A chance of 0 is only counted."""
    cell.lesson_bin[cell.lessons], cell.lesson_chance[cell.lessons] = number, chance
    for at in range(FEATURES):
        cell.lesson_features[cell.lessons, at] = min(max(np.rint(work.features[at] * _LESSON_SCALE), -127), 127)
    cell.lessons += 1


@kernel
def miss_nats(pool: Record, work: Record, phone: Record, track: Record, cell: Record) -> float:
    """The log-likelihood ratio of a miss, dead against healthy: -ln(1 - p)."""
    describe(pool, work, phone, track)
    log_odds = network.log_odds(pool, work)
    number = _bin(work, phone, track, log_odds)
    track.chance = np.log1p(np.exp(log_odds))
    nats = _corrected_nats(pool, number, log_odds)
    if _is_bold(track, log_odds) and is_trusted(cell):
        _hold(work, cell, number, 0.0)
    return nats


@kernel
def learn(pool: Record, work: Record, phone: Record, track: Record, cell: Record, weight: float) -> float:
    """Learn from whether the cell was in the report. Returns what a miss was worth."""
    describe(pool, work, phone, track)
    log_odds = network.log_odds(pool, work)
    number = _bin(work, phone, track, log_odds)
    nats = _corrected_nats(pool, number, log_odds)
    chance = 1 / (1 + np.exp(-log_odds))
    heard = track.listed_at >= 0
    learn_miss_rate(pool, work, track)
    if work.journal_room > 0:
        work.journal_room -= 1
        for at in range(FEATURES + 1):
            work.journal[work.journal_room, at] = work.features[at] if at < FEATURES else heard
    if _is_bold(track, log_odds):
        if heard and work.ts > cell.last_heard:
            _count(pool, number, heard, chance, weight)
    elif not heard and chance > 0.1 and cell.evidence + nats > _HOLD_NATS:
        _hold(work, cell, number, chance)
        return nats
    else:
        _count(pool, number, heard, chance, 1.0)
    error = heard - chance
    if abs(error) < _EASY_ERROR:
        # Small errors are the most and teach the least: they are added up, and learned in one step.
        pool.easy_errors[int(heard)] += abs(error)
        due = pool.easy_errors[int(heard)] >= _EASY_ERROR
        pool.easy_errors[int(heard)] -= _EASY_ERROR * due
        error = np.copysign(_EASY_ERROR, error) * due
    if error != 0:
        network.descend(pool, work, np.float32(pool.learning_rate * error))
    return nats


@kernel
def release(pool: Record, work: Record, cell: Record) -> None:
    """At a sighting, learn the misses that were held, unless the silence looks like a fault."""
    for lesson in range(cell.lessons if cell.evidence < FAULT_NATS else 0):
        chance = np.float64(cell.lesson_chance[lesson])
        _count(pool, whole(cell.lesson_bin[lesson]), False, chance or 1.0, 1.0)
        if chance > 0:
            for at in range(FEATURES):
                work.features[at] = cell.lesson_features[lesson, at] / _LESSON_SCALE
            network.descend(pool, work, np.float32(-pool.learning_rate / (1 + np.exp(-network.log_odds(pool, work)))))
    cell.lessons = 0
