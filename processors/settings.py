"""Settings of the processors."""

from typing import Annotated, Literal

from msgspec import Meta, field

from femtowatch.processors.cod.settings import CodSettings


class DetectorSettings(CodSettings, frozen=True):
    method: Annotated[Literal["calibrated", "cod"], Meta(description="The detector: ours, or COD as published.")] = (
        "calibrated"
    )
    false_alarms_per_cell_day: Annotated[
        float, Meta(gt=0, le=10, description="Ceiling on false alarms; every threshold follows from it.")
    ] = 0.001
    max_cells: Annotated[int, Meta(ge=16, le=1_000_000, description="Most cells tracked in one partition.")] = 50_000
    only_listed: Annotated[bool, Meta(description="Make every alarm a warning if the inventory lacks its cell.")] = (
        False
    )
    # Changes to `calibrated.parameters.Parameters`, for experiments.
    tuning: dict[str, bool | float] = field(default_factory=dict)
