"""Turns the places of a report's fields into a table that the scanner follows through a message.

The table is a tree, with a row for each place. For JSON it has only the places that lead to a field. Avro can be read
only by its schema, so there it has them all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from femtowatch.feeds.scanner.found import KEY, NEIGHBOUR, OTHER, ROLE_BITS
from femtowatch.feeds.scanner.interning import STEP_BYTES

# The columns. STEP is what leads from the parent: an index, or one of the codes below. The children lie in a run.
# NEXT is the place that follows in Avro, or 0 at the end.
ROLES, STEP, KEY_BEGIN, KEY_SIZE, CHILDREN, CHILDREN_END, TYPE, KIND, SIZE, NEXT = range(10)
NAMED, ANY_ITEM, ANY_VALUE, BRANCH = range(-4, 0)
# How a value is written. All but the first are Avro's, and those from LONG on begin with a whole number.
JSON, RECORD, FIXED, FLOAT, DOUBLE, LONG, BYTES, UNION, ARRAY, MAP = range(10)
KEY_ROLES = NEIGHBOUR + 1 | KEY + 1 << ROLE_BITS  # of the key that leads to an ANY_VALUE with a role
_MAX_PLACES = 10_000

Step = str | int
Wanted = list[tuple[list[Step], int]]  # paths, each with the role of what it finds


class Written(NamedTuple):
    """How the value at one place is written. Each child has the step that leads to it, and its schema."""

    type: int
    children: list[tuple[Step, Any]]
    kind: int = OTHER
    size: int = 0  # in bytes


Describe = Callable[[Any, list[Step]], Written]  # takes a place's schema, and the steps that are wanted from there


class TooComplex(Exception):
    """Only the library can read such messages."""


def as_json(_schema: None, steps: list[Step]) -> Written:
    return Written(JSON, [(step, None) for step in steps])


class Plan:
    """Row 0 is any place that leads to no field."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self.places = np.zeros((1, NEXT + 1), np.int64)
        self.keys = np.zeros(STEP_BYTES, np.uint8)

    def add(self, describe: Describe, schema: Any) -> int:
        """Returns the root of one more kind of message, or 0 if it cannot be scanned."""
        rows = self.places.tolist()
        keys = bytearray(self.keys)
        root = len(rows)

        def grow(place: int, wanted: Wanted, schema: Any, following: int) -> None:
            # A key or an index comes before the step that matches any.
            steps = sorted(dict.fromkeys(path[0] for path, _ in wanted if path), key=(ANY_ITEM, ANY_VALUE).count)
            written = describe(schema, steps)
            first = len(rows)
            end = first + len(written.children)
            if end - root > _MAX_PLACES:
                raise TooComplex
            roles = [role + 1 for path, role in wanted if not path and written.type != UNION]
            rows[place][ROLES] = sum(role << ROLE_BITS * at for at, role in enumerate(roles))
            rows[place][CHILDREN:] = first, end, written.type, written.kind, written.size, following
            for step, _ in written.children:
                name = step.encode() if isinstance(step, str) else b""
                rows.append([0, NAMED if isinstance(step, str) else step, len(keys), len(name)])
                keys.extend(name + bytes(STEP_BYTES))
            for child, (step, inner) in enumerate(written.children, first):
                matching = step, ANY_VALUE if isinstance(step, str) else ANY_ITEM if step >= 0 else step
                below = [(path[1:], role) for path, role in wanted if path and path[0] in matching]
                after = child + 1 if written.type == RECORD and child + 1 < end else following
                grow(child, wanted if step == BRANCH else below, inner, place if written.type >= ARRAY else after)

        rows.append([0] * CHILDREN)
        try:
            grow(root, self._wanted, schema, 0)
        except (TooComplex, RecursionError, OverflowError):
            return 0
        self.places = np.array(rows, np.int64)
        self.keys = np.frombuffer(keys, np.uint8)
        return root
