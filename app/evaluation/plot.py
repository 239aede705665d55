"""Delay against false alarms, and promised against measured rates."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from femtowatch.evaluation.comparison import COD, DEFAULT, PHONES_ONLY, Result
from femtowatch.report.model import COLOURS

_STYLES = {
    DEFAULT: ("femtowatch", COLOURS["outage"], "o"),
    PHONES_ONLY: ("femtowatch, phones only", COLOURS["degraded"], "o"),
    COD: ("COD as published", COLOURS["ink"], "*"),
    "timer": ("Silence timer", COLOURS["muted"], "s"),
    "lists": ("Neighbour lists", COLOURS["learning"], "^"),
    "lof": ("LOF", COLOURS["not_serving"], "D"),
}


def plot(results: Sequence[Result], path: Path, title: str) -> None:
    """Write the figure, in the format that the path's ending names."""
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    delay, found, promise = figure.subplots(1, 3, gridspec_kw={"wspace": 0.06})
    for method, (label, colour, marker) in _STYLES.items():
        if own := [result for result in results if result.method == method]:
            style = {"color": colour, "marker": marker, "clip_on": False, "zorder": 4 if method == DEFAULT else 3}
            rates = [result.score.false_alarms_per_cell_day for result in own]
            figures = [result.score.found() for result in own]
            delay.plot(rates, [each["median_s"] for each in figures], label=label, **style)
            found.plot(rates, [each["within_60s"] for each in figures], **style)
            if method in (DEFAULT, PHONES_ONLY):
                promise.plot([result.budget for result in own], rates, **style)

    any_score = results[0].score
    limit_style = {"color": COLOURS["muted"], "linestyle": ":"}
    if (limit := any_score.limit())["median_s"]:
        delay.axhline(limit["median_s"], label="Limit: the first witness", **limit_style)
        found.axhline(limit["within_60s"], **limit_style)
    budgets = sorted({result.budget for result in results if result.budget})
    promise.plot(budgets, budgets, label="Promised ceiling", color=COLOURS["muted"], linestyle="--")

    # Rates are logarithmic down to about one alarm, and linear below, so that there is a place for none.
    rate_scale: dict[str, Any] = {"linthresh": 10.0 ** math.floor(-math.log10(any_score.cell_days)), "linscale": 0.5}
    for axes in delay, found:
        axes.set_xscale("symlog", **rate_scale)
        axes.set(xlim=(0, None), xlabel="Measured false alarms per cell-day")
    delay.set(yscale="log", ylabel="Median delay of outages (s)")
    delay.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    delay.yaxis.set_major_formatter("{x:,g}")
    delay.yaxis.set_minor_formatter(NullFormatter())
    found.yaxis.set_major_formatter("{x:.0%}")
    found.set(ylim=(0, 1.02), ylabel="Share of outages found in 60 s")
    promise.set(xscale="log", xlabel="Budget per cell-day", ylabel="Measured false alarms per cell-day")
    promise.set_yscale("symlog", **rate_scale)
    promise.set_ylim(bottom=0)
    promise.yaxis.set_major_formatter("{x:g}")
    for axes in delay, found, promise:
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(color=COLOURS["rule"])
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=8, frameon=False)
    figure.savefig(path, dpi=110)
