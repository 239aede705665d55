"""Notices a source that usually reports and has stopped, while the feed goes on.

Silence is counted in the other sources' messages, so that a quiet night or a stalled feed is none.
A source is silent after at least four times the longest silence that it has shown. If other sites' phones
still hear it, its reports are being lost, which is told after a quarter of an hour. If none does,
it may be a dead cell, which is the detector's to tell first.
"""

import numpy as np

from femtowatch.processors.kernels.compiler import entry, kernel
from femtowatch.processors.kernels.records import F64, I64, Fields, Flag, Records, Time

_POLL_S = 300.0
_HABIT_FACTOR = 4.0
_FEW_SILENCES_FACTOR = 60.0
_HABIT_DECAY = np.exp(-_POLL_S / (14 * 86_400.0))
_LEAST_HISTORY_S = 7200.0
_LEAST_REPORTS = 100
_LEAST_MISSED = 50
_HEARD_AFTER_S = 900.0
_UNHEARD_AFTER_S = 5400.0


class Traffic(Fields):
    messages: I64
    poll_at: Time


class Habit(Fields):
    reports: I64
    first_seen: Time
    last_seen: Time
    last_message: I64  # the feed's count at its last one
    longest: F64  # silence, in messages of other sources
    is_heard: Flag  # since the last poll
    heard_polls: I64  # in a row
    is_silent: Flag


@entry(_nrt=False)
def watch(
    traffics: Records[Traffic],
    habits: Records[Habit],
    numbers: np.ndarray,
    source: np.ndarray,
    start: np.ndarray,
    heard: np.ndarray,
    stamps: np.ndarray,
    first: int,
) -> int:
    """Take messages from `first` on. Returns the one at which a source fell silent or came back, or their count.

    `numbers` gives the source number of each name that `source` and `heard` index, or -1.
    """
    traffic = traffics[0]
    for at in range(first, len(stamps)):
        now = stamps[at]
        habit = habits[numbers[source[at]]]
        changed = habit.is_silent
        missed = traffic.messages - habit.last_message
        # A silence that was told raises the habit only by steps, so that the next one is told too.
        habit.longest = max(habit.longest, min(missed, 2 * habit.longest) if changed else missed)
        traffic.messages += 1
        habit.first_seen = habit.first_seen if habit.reports else now
        habit.reports += 1
        habit.last_seen = now
        habit.last_message = traffic.messages
        habit.is_silent = False
        for level in range(start[at], start[at + 1]):
            if numbers[heard[level]] >= 0:
                habits[numbers[heard[level]]].is_heard = True
        if now >= traffic.poll_at:
            traffic.poll_at = (now // _POLL_S + 1) * _POLL_S
            changed |= _poll(traffic, habits, now)
        if changed:
            return at
    return len(stamps)


@kernel
def _poll(traffic: Traffic, habits: Records[Habit], now: float) -> bool:
    changed = False
    for number in range(len(habits)):
        habit = habits[number]
        habit.longest *= _HABIT_DECAY
        known = habit.reports >= _LEAST_REPORTS and habit.last_seen - habit.first_seen >= _LEAST_HISTORY_S
        # Where the longest silence is much of its history, a source has shown few, and a longer one is no surprise.
        factor = _HABIT_FACTOR + _FEW_SILENCES_FACTOR * habit.longest / max(habit.last_message - habit.reports, 1)
        unusual = traffic.messages - habit.last_message > max(factor * habit.longest, _LEAST_MISSED)
        habit.heard_polls = (habit.heard_polls + 1) * habit.is_heard
        habit.is_heard = False
        still_heard = habit.heard_polls * _POLL_S > _HEARD_AFTER_S
        lasting = now - habit.last_seen > (_HEARD_AFTER_S if still_heard else _UNHEARD_AFTER_S)
        if known and unusual and lasting and not habit.is_silent:
            habit.is_silent = changed = True
    return changed
