"""What is normal for each transmitter: to stay on, or to go on and off.

Nothing in a fall itself tells an outage from a transmitter's own habit. Only its past does, so a fall is a fault only
after a run on the air that is far longer than any that ended before.
"""

import numpy as np

from femtowatch.processors.sensing.estimator import Floats

DAY_S = 86_400.0
_STEADY_CHANGE_S = 30 * DAY_S  # how often a steady transmitter is taken to change, until it shows more
_LONGEST_GAP_S = 300.0  # a longer gap in the feed does not count as time on the air
_RUNS_APART = 4.0
_MAX_DOUBLINGS = 5
_REPEAT_S = 7 * DAY_S
_CHANGE_MEMORY_S = 6 * 3600.0

HABIT = np.dtype(
    [
        ("run_s", np.float64),  # watched since it last went off or came on
        ("longest_run_s", np.float64),  # that ended by habit
        ("cycles", np.int64),  # since its last fault
        ("faulted_at", np.float64),  # 0 if never
        ("changes", np.float64),  # of any size, and the time in which they came; both fade
        ("watched_s", np.float64),
    ]
)


def pass_time(habits: np.ndarray, heard: np.ndarray, elapsed_s: float, steps: int) -> None:
    watched_s = heard * min(elapsed_s, steps * _LONGEST_GAP_S)
    kept = np.exp(-watched_s / _CHANGE_MEMORY_S)
    habits["run_s"] += watched_s
    habits["changes"] *= kept
    habits["watched_s"] = habits["watched_s"] * kept + watched_s


def steady(habits: np.ndarray | np.void, steady_after_s: float) -> np.ndarray:
    doubled_s = steady_after_s * 2.0 ** np.minimum(habits["cycles"], _MAX_DOUBLINGS)
    return habits["run_s"] >= np.maximum(doubled_s, _RUNS_APART * habits["longest_run_s"])


def rarity(habits: np.ndarray, steady_after_s: float, period_s: float) -> Floats:
    """Minus the log of each one's chance to change within `period_s`."""
    restless = np.where(steady(habits, steady_after_s), 0, 1 / (habits["run_s"] + period_s))
    rate = np.maximum(np.maximum(habits["changes"] / (habits["watched_s"] + period_s), restless), 1 / _STEADY_CHANGE_S)
    return -np.log(np.minimum(rate * period_s, 0.3))


def end_run(habit: np.void, ts: float, fault: bool) -> None:
    """A second fault within a week is taken for a slow habit, such as sleeping every night."""
    if fault:
        repeated = habit["faulted_at"] > 0 and ts - habit["faulted_at"] < _REPEAT_S
        habit["longest_run_s"] = habit["run_s"] if repeated else 0
        habit["cycles"], habit["faulted_at"] = 0, ts
    else:
        habit["longest_run_s"] = max(habit["longest_run_s"], min(habit["run_s"], _REPEAT_S))
        habit["cycles"] += 1
    habit["run_s"] = 0


def start_run(habit: np.void, steady_after_s: float) -> None:
    """One fault does not cost a transmitter its standing, since a second often follows the repair."""
    forgiven = habit["faulted_at"] > 0 and not habit["cycles"] and not habit["longest_run_s"]
    habit["run_s"] = steady_after_s if forgiven else 0
