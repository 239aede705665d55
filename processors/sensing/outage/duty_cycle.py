"""Each transmitter's duty cycle: whether it normally stays on, or goes on and off.

Nothing in a fall itself tells an outage from routine switching. Only the transmitter's past does.
A fall is a fault only if the transmitter was steady, which means that its time on the air was

    run_s ≥ max(steady_after_s × 2^cycles, run_ratio × longest_run_s)

where `cycles` counts its routine falls, and `longest_run_s` is the longest run that one ended.

>>> history = np.zeros(2, DUTY_CYCLE)
>>> history["run_s"], history["cycles"] = 3600, [0, 1]
>>> steady(DutyCycleParameters(), history, steady_after_s=2700)
array([ True, False])
"""

import numpy as np

from femtowatch.processors.sensing.arrays import Floats, exp, log
from femtowatch.processors.sensing.parameters import DutyCycleParameters

DUTY_CYCLE = np.dtype(
    [
        ("run_s", np.float64),  # watched since it last went off or came on
        ("longest_run_s", np.float64),  # that ended routinely
        ("cycles", np.int64),  # since its last fault
        ("faulted_at", np.float64),  # 0 if never
        ("changes", np.float64),  # of any size, and the time in which they came; both fade
        ("watched_s", np.float64),
    ]
)


def pass_time(
    params: DutyCycleParameters, history: np.ndarray, heard: np.ndarray, elapsed_s: float, steps: int
) -> None:
    watched_s = np.where(heard, min(elapsed_s, steps * params.longest_gap_s), 0.0)
    kept = exp(-watched_s / params.change_memory_s)
    history["run_s"] += watched_s
    history["changes"] *= kept
    history["watched_s"] = history["watched_s"] * kept + watched_s


def steady(params: DutyCycleParameters, history: np.ndarray | np.void, steady_after_s: float) -> np.ndarray:
    doubled_s = np.ldexp(float(steady_after_s), np.minimum(history["cycles"], params.max_doublings))
    return history["run_s"] >= np.maximum(doubled_s, params.run_ratio * history["longest_run_s"])


def prior_nats(params: DutyCycleParameters, history: np.ndarray, steady_after_s: float, period_s: float) -> Floats:
    """Minus the log of each one's chance to change within `period_s`."""
    unsteady_rate = np.where(steady(params, history, steady_after_s), 0, 1 / (history["run_s"] + period_s))
    rate = np.maximum(
        np.maximum(history["changes"] / (history["watched_s"] + period_s), unsteady_rate), 1 / params.steady_change_s
    )
    return -log(np.minimum(rate * period_s, params.max_change_probability))


def end_run(params: DutyCycleParameters, history: np.void, ts: float, fault: bool) -> None:
    """A second fault within a week is taken for a slow duty cycle, such as sleeping every night."""
    if fault:
        repeated = history["faulted_at"] > 0 and ts - history["faulted_at"] < params.repeat_s
        history["longest_run_s"] = history["run_s"] if repeated else 0
        history["cycles"] = 0
        history["faulted_at"] = ts
    else:
        history["longest_run_s"] = max(history["longest_run_s"], min(history["run_s"], params.repeat_s))
        history["cycles"] += 1
    history["run_s"] = 0


def start_run(history: np.void, steady_after_s: float) -> None:
    """One fault leaves a transmitter steady, since a second often follows the repair."""
    first_fault = history["faulted_at"] > 0 and not history["cycles"] and not history["longest_run_s"]
    history["run_s"] = steady_after_s if first_fault else 0
