"""From version 1: the state of the worker."""

from femtowatch.processors.state.protocol import State, pack


def migrate(state: State) -> State:
    """Only a worker's checkpoint has a `guard`. It counted refusals, and a CUSUM that starts at 0 takes its place."""
    if "guard" not in state:
        return state
    return state | {"refused.cusum": pack([0, None]), "problems": pack({}), "alarm_topics": pack({})}
