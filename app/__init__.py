"""Finds dead small cells in seconds, from what nearby phones and cells already measure."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from femtowatch.api.cell_status import CellStatus
    from femtowatch.api.detector import Detector
    from femtowatch.api.tidy import CellStates, Events, Evidence
    from femtowatch.topics.errors import InputError
    from femtowatch.topics.messages import Event, Observation, Report, Scan, TotalPower
    from femtowatch.topics.refusals import Refusal

__all__ = [
    "CellStates",
    "CellStatus",
    "Detector",
    "Event",
    "Events",
    "Evidence",
    "InputError",
    "Observation",
    "Refusal",
    "Report",
    "Scan",
    "TotalPower",
]


def __getattr__(name: str) -> Any:
    """The API loads numpy and numba, which the command's `--help` must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from femtowatch.api import detector

    return getattr(detector, name)
