"""Finds dead small cells in seconds, from what nearby phones and cells already measure."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from femtowatch.api import CellStatus, Detector, Event, InputError, Observation, Refusal, Report

__all__ = ["CellStatus", "Detector", "Event", "InputError", "Observation", "Refusal", "Report"]


def __getattr__(name: str) -> Any:
    """The API loads numpy and numba, which the command's `--help` must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from femtowatch import api

    return getattr(api, name)
