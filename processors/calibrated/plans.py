"""How both stages read planned changes of power."""

from femtowatch.topics.inventory import Inventory

SLACK_S = 1800.0  # work is seldom done on the minute


def due_power_changes(inventory: Inventory, now: float, applied: dict[str, float]) -> list[str]:
    """The cells whose level must be learned anew: at the planned time, and again when the slack is over."""
    due = []
    for planned, cell in inventory.power_changes():
        if planned > now:
            break
        ts = planned + SLACK_S if now >= planned + SLACK_S else planned
        if cell not in applied or applied[cell] < ts:
            applied[cell] = ts
            due.append(cell)
    return due


def is_changing_power(inventory: Inventory, cell: str, ts: float) -> bool:
    return any(name == cell and -60 <= ts - planned <= SLACK_S for planned, name in inventory.power_changes())
