"""`femtowatch plan`: the cooperation range that COD needs, from the paper's delay formulas."""

import math
from typing import Annotated

import click
from msgspec import Meta, Struct

from femtowatch.commands import options
from femtowatch.processors.cod.settings import CodSettings
from femtowatch.topics.errors import InputError

NEAREST_M = 10.0


class PlanSettings(Struct, frozen=True):
    users_per_km2: Annotated[float, Meta(ge=0.001, le=1e7, description="Phones that are reporting.")] = 1000.0
    delay_s: Annotated[float, Meta(gt=0, le=1e7, description="Mean time from a trigger to the alarm.")] = 60.0
    report_period_s: Annotated[float, Meta(ge=0.001, le=1e5, description="Time between a phone's reports.")] = 5.12
    level_at_10m_dbm: Annotated[
        float, Meta(ge=-156, le=0, description="A healthy FAP's level at 10 m, the nearest that a phone is counted.")
    ] = -80.0
    path_loss_exponent: Annotated[float, Meta(ge=2.1, le=8, description="How fast the level falls from there.")] = 4.0
    shadowing_db: Annotated[float, Meta(ge=0, le=20, description="Spread of shadowing.")] = 8.0


@click.command("plan")
@options.settings(plan=PlanSettings, cod=CodSettings)
def command(plan: PlanSettings, cod: CodSettings) -> None:
    """Say what cooperation range `--method cod` needs for a delay.

    The answer holds under the COD paper's model, in which readings are independent. A range so wide that the test
    would call healthy cells dead is refused.

    \b
    Example:
      femtowatch plan --users-per-km2 1000 --delay-s 60
    """
    from femtowatch.processors.cod import analysis

    if plan.delay_s < cod.cod_round_s:
        raise InputError(
            f"no test ends within a round of {cod.cod_round_s:g} s: raise --delay-s or lower --cod-round-s"
        )
    snr_db = plan.level_at_10m_dbm - cod.cod_noise_dbm
    channel = analysis.Channel(NEAREST_M, snr_db, plan.path_loss_exponent, plan.shadowing_db)
    density = plan.users_per_km2 / 1e6 * cod.cod_round_s / plan.report_period_s  # reports per m² and round

    def seconds(rounds: float) -> str:
        return f"{max(rounds, 1) * cod.cod_round_s:,.1f} s"

    widest_m = analysis.widest_range_m(cod, channel)
    if widest_m is None:
        raise InputError(
            "at no range is the drift for a healthy cell positive, so the test would call it dead: "
            "lower --cod-design-snr-db"
        )
    needed_m = analysis.range_for_rounds(cod, density, plan.delay_s / cod.cod_round_s)
    range_m = math.ceil(max(needed_m, analysis.narrowest_range_m(channel)))
    if analysis.drift(cod, density, range_m, channel) <= 0:
        raise InputError(
            f"a delay of {plan.delay_s:g} s needs a range of {range_m:,} m, but beyond {widest_m:,.0f} m the drift for "
            "a healthy cell is not positive, so the test would call it dead: ask for a delay well above "
            f"{seconds(analysis.rounds_if_dead(cod, density, widest_m))}"
        )
    click.echo(f"Cooperation range         {range_m:,} m (--cod-range-m {range_m})")
    click.echo(f"Phones in range           {plan.users_per_km2 / 1e6 * math.pi * range_m**2:,.1f}")
    click.echo(f"Outage confirmed in       {seconds(analysis.rounds_if_dead(cod, density, range_m))}")
    click.echo(f"Healthy cell released in  {seconds(analysis.rounds_if_healthy(cod, density, range_m, channel))}")
    click.echo(f"Widest usable range       {widest_m:,.0f} m")
