"""The settings of a simulated town, and the presets."""

from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta, Struct

from femtowatch.topics.errors import InputError


def _within(low: float, high: float, description: str) -> Meta:
    return Meta(ge=low, le=high, description=description)


class Town(Struct, frozen=True, forbid_unknown_fields=True):
    """Every quantity of the model. The defaults are the `busy` preset."""

    hours: Annotated[float, _within(0.001, 1e5, "Length of the run.")] = 12.0
    learn_hours: Annotated[float, _within(0, 1e5, "Time before the first fault.")] = 4.0
    start_hour: Annotated[float, _within(0, 24, "The town's time of day at the start.")] = 9.0

    faps: Annotated[int, _within(1, 100_000, "Small cells, each in a house.")] = 200
    faps_per_km2: Annotated[float, _within(1, 10_000, "Density of small cells.")] = 150.0
    macro_spacing_m: Annotated[float, _within(200, 10_000, "Distance between macrocells.")] = 600.0
    fap_power_dbm: Annotated[float, _within(-10, 40, "A small cell's power over 10 MHz.")] = 20.0
    macro_power_dbm: Annotated[float, _within(20, 70, "A macrocell's power, with antenna gain.")] = 51.0
    closed_share: Annotated[float, _within(0, 1, "Small cells that serve only their own house.")] = 0.0
    macros_report: Annotated[bool, Meta(description="Whether the feed has the reports that macrocells receive.")] = True

    wall_db: Annotated[float, _within(0, 40, "Loss in an outer wall.")] = 10.0
    shadowing_db: Annotated[float, _within(0, 20, "Spread of shadowing, which is fixed to place.")] = 8.0
    shadowing_m: Annotated[float, _within(1, 1000, "Distance over which shadowing changes.")] = 25.0
    fading_db: Annotated[float, _within(0, 20, "Spread of each link's slow fading.")] = 1.5
    fading_s: Annotated[float, _within(0.1, 1e6, "Time over which slow fading changes.")] = 60.0
    drift_db: Annotated[float, _within(0, 10, "Spread of each cell's drift in power over days.")] = 0.5
    body_db: Annotated[float, _within(0, 20, "Spread of an offset to all levels of a connection.")] = 2.0
    noise_db: Annotated[float, _within(0, 20, "Spread of the error in each reading.")] = 2.0

    residents_per_fap: Annotated[float, _within(0, 100, "Phones that live in houses with a small cell.")] = 2.0
    bystanders_per_fap: Annotated[float, _within(0, 100, "Phones that live in houses with none.")] = 0.5
    walkers_per_fap: Annotated[float, _within(0, 100, "Phones that roam outdoors.")] = 0.2
    driver_share: Annotated[float, _within(0, 1, "Roaming phones that move at 10 m/s, not 1.4.")] = 0.1
    still_s: Annotated[float, _within(1, 1e9, "Mean time that a phone at home lies still.")] = 900.0
    outing_share: Annotated[float, _within(0, 1, "Moves at home that are a walk outdoors.")] = 0.1
    connection_s: Annotated[float, _within(0.1, 1e9, "Mean length of a connection.")] = 90.0
    idle_s: Annotated[float, _within(0.1, 1e6, "Mean time between connections in the busy hour.")] = 300.0
    night_load: Annotated[float, _within(0.001, 1, "Rate of connections at 04:00 over that at 16:00.")] = 0.15
    hysteresis_db: Annotated[float, _within(0, 20, "Lead that another cell needs for a handover.")] = 3.0
    id_churn: Annotated[float, _within(0, 1, "Chance that a new connection has a new phone id.")] = 1.0
    drop_share: Annotated[float, _within(0, 1, "Chance of a new id when the serving cell fails.")] = 0.5
    anonymous_share: Annotated[float, _within(0, 1, "Connections whose reports have no phone id.")] = 0.0

    period_s: Annotated[float, _within(0.1, 3600, "Time between a connected phone's reports.")] = 5.12
    floor_dbm: Annotated[float, _within(-156, -60, "Weakest level that a phone reports.")] = -124.0
    dynamic_range_db: Annotated[float, _within(1, 125, "How far below the serving cell a phone hears.")] = 70.0
    max_neighbours: Annotated[int, _within(0, 32, "Length at which a neighbour list is cut.")] = 8
    miss_rate: Annotated[float, _within(0, 1, "Chance that an audible neighbour is left out.")] = 0.05
    miss_burst_s: Annotated[float, _within(0, 1e6, "How long a miss lasts; 0 is one report.")] = 0.0
    bare_share: Annotated[float, _within(0, 1, "Reports that list no neighbour at all.")] = 0.0
    stale_share: Annotated[float, _within(0, 1, "Reports that repeat the phone's last readings.")] = 0.0
    late_share: Annotated[float, _within(0, 1, "Reports that arrive out of order.")] = 0.0
    late_s: Annotated[float, _within(0, 3600, "Longest delay of a late report.")] = 30.0

    outages: Annotated[int, _within(0, 100_000, "Cells that go off the air.")] = 60
    degraded: Annotated[int, _within(0, 100_000, "Cells that lose power.")] = 0
    not_serving: Annotated[int, _within(0, 100_000, "Cells that stay on the air and serve no phone.")] = 0
    power_cuts: Annotated[int, _within(0, 10_000, "Outages of every small cell around a place.")] = 0
    power_cut_m: Annotated[float, _within(1, 1e5, "Radius of a power cut.")] = 150.0
    fault_s: Annotated[float, _within(1, 1e7, "Length of a fault.")] = 1800.0
    drop_db: Annotated[float, _within(1, 60, "Mean loss of a degraded cell; each is within a third of it.")] = 15.0

    sensing_period_s: Annotated[float, _within(0, 3600, "Time between spectral observations; 0 is none.")] = 0.0
    scan_period_s: Annotated[float, _within(0, 86_400, "Time between a sensor's scans; 0 is none.")] = 0.0
    total_power_period_s: Annotated[float, _within(0, 3600, "Time between its total powers; 0 is none.")] = 0.0
    total_power_noise_db: Annotated[float, _within(0, 20, "Spread of the error in a total power.")] = 0.2
    link_fading_db: Annotated[float, _within(0, 20, "Spread of the fading, over hours, between two cells.")] = 1.5
    sensor_share: Annotated[float, _within(0, 1, "Small cells that also sense.")] = 1.0
    sensing_groups: Annotated[int, _within(1, 6, "Sets of subcarriers that sensors measure apart.")] = 3
    gain_scatter_db: Annotated[float, _within(0, 20, "Spread of the error in the gains that sensors state.")] = 3.0

    def but(self, **changes: Any) -> "Town":
        """This town with some settings changed, and checked."""
        try:
            return msgspec.convert(msgspec.structs.asdict(self) | changes, Town)
        except msgspec.ValidationError as error:
            raise InputError(f"bad setting: {str(error).replace('`$.', '`')}") from None


PRESETS = {
    "tiny": Town(faps=20, hours=3, learn_hours=2, start_hour=14, walkers_per_fap=0.5, outages=3, fault_s=900),
    "demo": Town(
        faps=60,
        hours=5,
        learn_hours=3,
        start_hour=13,
        night_load=0.5,
        residents_per_fap=3,
        walkers_per_fap=0.4,
        outages=8,
        degraded=2,
        not_serving=2,
        fault_s=1200,
        sensing_period_s=20,
        scan_period_s=60,
        sensor_share=0.5,
    ),
    # For `--live`: an hour's faults, again and again, and phones about at any time of day.
    "live": Town(
        faps=80,
        hours=4,
        learn_hours=3,
        start_hour=13,
        night_load=0.6,
        residents_per_fap=3,
        walkers_per_fap=0.4,
        outages=14,
        degraded=3,
        not_serving=3,
        power_cuts=1,
        power_cut_m=100,
        fault_s=600,
        sensing_period_s=10,
        scan_period_s=60,
        sensor_share=0.5,
    ),
    "busy": Town(),
    "mixed": Town(outages=20, degraded=30, not_serving=30),
    "healthy": Town(hours=48, outages=0),
    "sparse": Town(
        hours=24, learn_hours=8, faps_per_km2=50, residents_per_fap=0.3, bystanders_per_fap=0.05, walkers_per_fap=0.02
    ),
    # Offices far apart, under another vendor's macrocells.
    "lone": Town(faps=60, faps_per_km2=4, residents_per_fap=20, macros_report=False, outages=50),
    "rough": Town(period_s=10.24, miss_rate=0.15, wall_db=15, floor_dbm=-118, noise_db=3),
    # What operators' exports look like: short lists, short connections, repeats and disorder.
    "messy": Town(
        connection_s=20,
        idle_s=70,
        dynamic_range_db=30,
        max_neighbours=6,
        miss_rate=0.2,
        miss_burst_s=30,
        bare_share=0.1,
        stale_share=0.4,
        late_share=0.25,
        anonymous_share=0.1,
        closed_share=0.3,
        power_cuts=1,
    ),
    "city": Town(faps=10_000, hours=1.5, learn_hours=1, start_hour=15, outages=100, power_cuts=2, fault_s=900),
}

PAPER = "paper"  # the COD paper's world, which is no Town

_hints = get_type_hints(Town, include_extras=True)
# Each of a town's settings, or None to keep the preset's.
TownSettings: Any = msgspec.defstruct(
    "TownSettings", [(name, _hints[name] | None, None) for name in Town.__struct_fields__], frozen=True
)


def changes(settings: Any) -> dict[str, Any]:
    """What was given of a `TownSettings`."""
    return {name: value for name, value in msgspec.structs.asdict(settings).items() if value is not None}
