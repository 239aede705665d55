"""From format 2 to 3: the open stalls that `watch` stored become the first events of its history."""

import numpy as np
import orjson

from femtowatch.processors.state.protocol import State, unpack


def migrate(state: State) -> State:
    if "stalls" not in state:
        return state
    lines = b"\n".join(map(orjson.dumps, unpack(state["stalls"]).values()))
    return state | {"log.events": np.frombuffer(lines, np.uint8)}
