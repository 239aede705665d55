"""What an operator may tell about cells. Detection works with none of it."""

from dataclasses import dataclass, field

import msgspec


class CellInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """One row of the inventory."""

    cell: str
    name: str | None = None
    area: str | None = None
    x_m: float | None = None
    y_m: float | None = None
    lat: float | None = None
    lon: float | None = None
    earfcn: int | None = None
    pci: int | None = None


@dataclass
class Inventory:
    """Shared by the stages of one process, and updated in place."""

    cells: dict[str, CellInfo] = field(default_factory=dict)

    def silence_excused_until(self, cell: str, since: float, now: float) -> float | None:
        """The end of the last planned silence of `cell` that overlaps `since` to `now`, if any does."""
        return None

    def retirements(self) -> dict[str, float]:
        """When each retired cell went out of service."""
        return {}

    def power_changes(self) -> list[tuple[float, str]]:
        """The time and cell of each planned change of transmit power."""
        return []
