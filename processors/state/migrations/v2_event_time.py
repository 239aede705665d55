"""From format 2 to 3: event time."""

from femtowatch.processors.state.protocol import State


def migrate(state: State) -> State:
    return state
