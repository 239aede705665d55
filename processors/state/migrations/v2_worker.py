"""From format 2 to 3: worker."""

from femtowatch.processors.state.protocol import State


def migrate(state: State) -> State:
    return state
