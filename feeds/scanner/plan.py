"""Turns the places of a report's fields into a tree that the scanner follows through a message.

For JSON the tree has only the places that lead to a field. Avro can be read only by its schema, so there it has them
all.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from femtowatch.feeds.scanner.found import CELL, NEIGHBOUR, OTHER, ROLE_BITS
from femtowatch.processors.kernels.records import I64, U32, Fields

# Steps from a place to its child, beside the index of an item or of a union's branch.
NAMED, ANY_ITEM, ANY_VALUE = range(-3, 0)
# How a value is written. All but the first are Avro's, and those from LONG on begin with a whole number.
JSON, RECORD, FIXED, FLOAT, DOUBLE, LONG, BYTES, UNION, ARRAY, MAP = range(10)
_CELL_ROLES = NEIGHBOUR | CELL << ROLE_BITS
_MAX_PLACES = 10_000
_MAX_KEY_BYTES = 64

Step = str | int
Wanted = list[tuple[list[Step], int]]  # paths, each with the role of what it finds


class Place(Fields):
    """Place 0 is any that leads to no field, and in a link it means none."""

    type: I64
    kind: I64
    size: I64  # in bytes
    roles: I64
    key_roles: I64  # of each key in it
    step: I64  # from the parent
    key_size: I64
    key: Annotated[np.ndarray, "u1", _MAX_KEY_BYTES]
    child: U32  # the first
    sibling: U32
    following: U32  # in Avro
    # The scanner's notes.
    met_in: I64  # where the JSON object began that last had this key
    items_left: I64  # in the present block of an Avro array or map
    items_read: I64


class Written(NamedTuple):
    """How the value at one place is written. Each child has the step that leads to it, and its schema."""

    type: int
    kind: int = OTHER
    size: int = 0
    children: Sequence[tuple[Step, Any]] = ()


Describe = Callable[[Any, list[Step]], Written]  # takes a place's schema, and the steps that are wanted from there


def as_json(_schema: None, steps: list[Step]) -> Written:
    return Written(JSON, children=[(step, None) for step in steps])


class Plan:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self.places = np.zeros(1, Place.dtype)

    def add(self, describe: Describe, schema: Any) -> int:
        """Returns the root of one more kind of message, or 0 if only a library can read it."""
        places = self.places.tolist()
        root = len(places)

        def grow(step: Step, wanted: Wanted, schema: Any, sibling: int, following: int) -> int:
            """Adds a place and all below it. The last child comes first, so that each can link to the next."""
            place = len(places)
            if place > root + _MAX_PLACES:
                raise ValueError
            places.append(None)
            # A key or an index comes before the step that matches any.
            steps = sorted(dict.fromkeys(path[0] for path, _ in wanted if path), key=(ANY_ITEM, ANY_VALUE).count)
            written = describe(schema, steps)
            child = 0
            for inner, inner_schema in reversed(written.children):
                matching = inner, ANY_VALUE if isinstance(inner, str) else ANY_ITEM if inner >= 0 else inner
                below = [(path[1:], role) for path, role in wanted if path and path[0] in matching]
                after = place if written.type >= ARRAY else following
                child = grow(inner, wanted if written.type == UNION else below, inner_schema, child, after)
                if written.type == RECORD:
                    following = child
            roles = [role for path, role in wanted if not path and written.type != UNION]
            key = step.encode() if isinstance(step, str) else b""
            places[place] = (  # in the order of Place's fields
                *written[:-1],
                sum(role << ROLE_BITS * at for at, role in enumerate(roles)),
                _CELL_ROLES if ANY_VALUE in steps else 0,
                NAMED if isinstance(step, str) else step,
                len(key),
                list(key.ljust(_MAX_KEY_BYTES)),
                child,
                sibling,
                following,
                0,
                0,
                0,
            )
            return place

        try:
            grow(0, self._wanted, schema, 0, 0)
            self.places = np.array(places, Place.dtype)
        except (ValueError, RecursionError, OverflowError):
            return 0
        return root
