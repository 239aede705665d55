"""Brings the state that a released version stored to the present format.

A step takes the whole state of a file or checkpoint, and renames, moves or converts its arrays. It imports no record
type from a processor, because those go on changing. Fields that are merely new or gone need no step: a processor's
`restore` passes its records through `conformed`, which also makes new records of an array with no fields. Nor need a
step remove an array, since `restore` reads only its own.
"""

from collections.abc import Callable

from femtowatch.processors.state.migrations import (
    v1_detector,
    v1_event_time,
    v1_impact,
    v1_sensing,
    v1_worker,
    v2_alerting,
    v2_detector,
    v2_event_time,
    v2_history,
    v2_sensing,
)
from femtowatch.processors.state.protocol import State

# For each version, what makes the next one of it.
_STEPS: dict[int, tuple[Callable[[State], State], ...]] = {
    1: (v1_event_time.migrate, v1_detector.migrate, v1_sensing.migrate, v1_worker.migrate, v1_impact.migrate),
    2: (
        v2_event_time.migrate,
        v2_detector.migrate,
        v2_sensing.migrate,
        v2_alerting.migrate,
        v2_history.migrate,
    ),
}
VERSION = max(_STEPS) + 1


def upgraded(state: State, version: int) -> State:
    for old in range(version, VERSION):
        for step in _STEPS[old]:
            state = step(state)
    return state
