"""Recognises a cell that is off at the same time each night."""

from itertools import pairwise

import msgspec

DAY_S = 86_400.0
DAYS = 4  # looked back on, so that a weekend does not break a habit
SAME_START_S = 1800.0
SAME_END_S = 7200.0  # looser, since an alarm clears only when a phone comes by
_MOST_SPELLS = 32  # of one cell


class Spell(msgspec.Struct, array_like=True):
    """An alarm, whose fault began between `heard` and `raised`."""

    kind: str
    heard: float
    raised: float
    cleared: float  # for an open alarm, when it usually does; or 0


def remember(past: dict[str, list[Spell]], cell: str, spell: Spell) -> None:
    """Add a spell that has ended. `past` has the cell that has been undisturbed for longest first."""
    past[cell] = [*past.pop(cell, []), spell][-_MOST_SPELLS:]
    while past[oldest := next(iter(past))][-1].cleared < spell.cleared - (DAYS + 1) * DAY_S:
        del past[oldest]


def usual_end(spell: Spell, past: list[Spell]) -> float:
    """The latest time today at which earlier spells like this one ended, if another day's ended near it; or 0."""
    ends: dict[int, float] = {}
    for days in range(1, DAYS + 1):
        for old in past:
            heard, raised, cleared = (ts + days * DAY_S for ts in (old.heard, old.raised, old.cleared))
            meets = heard - SAME_START_S <= spell.raised and spell.heard <= raised + SAME_START_S
            if old.kind == spell.kind and meets and spell.raised < cleared < spell.heard + DAY_S:
                ends[days] = cleared
    latest = sorted(ends.values(), reverse=True)
    return next((round(end, 3) for end, other in pairwise(latest) if end - other <= SAME_END_S), 0.0)
