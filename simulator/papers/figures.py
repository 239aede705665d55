"""Draws COD's Fig. 3a to 3c and the RLS paper's Figs. 1 to 3, with our defaults beside the published methods."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from femtowatch.simulator.evaluation import intervals
from femtowatch.simulator.evaluation.intervals import Interval
from femtowatch.simulator.papers.cod import experiments as cod
from femtowatch.simulator.papers.results import Results
from femtowatch.simulator.papers.rls import experiments as rls

# Several curves coincide, so markers are hollow and of different sizes.
_STYLES: dict[str, dict[str, Any]] = {
    cod.COD: {"color": "#0072b2", "marker": "o", "markersize": 11},
    cod.CENTRALISED: {"color": "#009e73", "marker": "s", "markersize": 6},
    cod.NO_TRIGGER: {"color": "#56b4e9", "marker": "x", "markersize": 9, "linestyle": "--"},
    cod.PERFECT_TRIGGER: {"color": "#56b4e9", "marker": "o", "linestyle": "--"},
    cod.DISTRIBUTED: {"color": "#cc79a7", "marker": "^"},
    cod.DISTRIBUTED_IN_TIME: {"color": "#cc79a7", "marker": "v", "linestyle": "--"},
    cod.MAJ: {"color": "#e69f00", "marker": "D"},
    cod.DEFAULT: {"color": "#d55e00", "marker": "*", "markersize": 9},
}
_COLOURS = {
    rls.TRUTH: "black",
    rls.ALONE: "#bbbbbb",
    rls.LADMM: "#009e73",
    rls.GADMM: "#0072b2",
    rls.DEFAULT: "#d55e00",
}


def draw(results: Results, folder: Path) -> None:
    """Write the six PNG files."""
    figures = {
        "cod-3a-overhead": _overhead(results),
        "cod-3b-accuracy": _accuracy(results),
        "cod-3c-delay": _delay(results),
        "rls-1-tracking": _tracks(results.fig_1, "RLS Fig. 1: tracking, c = 100, Ns = 10"),
        "rls-2-tracking": _tracks(results.fig_2, "RLS Fig. 2: tracking, c = 700, Ns = 20"),
        "rls-3-error": _errors(results.squared_errors),
    }
    for name, figure in figures.items():
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        for axes in figure.axes:
            axes.grid(alpha=0.25)
        figure.savefig(folder / f"{name}.png", dpi=90, pil_kwargs={"optimize": True})


def _figure(title: str) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    figure.suptitle(title)
    return figure


def _cod_figure(
    title: str,
    x_label: str,
    y_label: str,
    x: Sequence[float],
    curves: dict[str, list[Interval]],
    top: float | None = None,
) -> Figure:
    figure = _figure(f"COD Fig. {title}, with 95% intervals")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    for scheme, measured in curves.items():
        value, low, high = np.transpose(measured)
        axes.plot(x, value, label=scheme, fillstyle="none", **_STYLES[scheme])
        axes.fill_between(x, low, high, color=_STYLES[scheme]["color"], alpha=0.15, linewidth=0)
    axes.set_xticks(x, [f"{level:g}" for level in x])
    axes.set_ylim(0, top)
    return figure


def _overhead(results: Results) -> Figure:
    sent = {scheme: list(map(intervals.mean, sent)) for scheme, sent in results.overhead.items()}
    y_label = "Messages to the MBS per phone and round"
    return _cod_figure("3a: overhead", "Time between outages (s)", y_label, cod.INTERVALS_S, sent)


def _accuracy(results: Results) -> Figure:
    found = {
        scheme: [intervals.share(at["found"], at["outages"]) for at in results.tallies[scheme]]
        for scheme in (cod.COD, cod.CENTRALISED, cod.DISTRIBUTED, cod.DISTRIBUTED_IN_TIME, cod.MAJ, cod.DEFAULT)
    }
    y_label = f"Share of outages found in {cod.OUTAGE_ROUNDS} rounds"
    return _cod_figure("3b: accuracy", "FAP power (dBm)", y_label, cod.POWERS_DBM, found, top=1.05)


def _delay(results: Results) -> Figure:
    rounds = {
        scheme: results.delays(scheme)
        for scheme in (cod.COD, cod.CENTRALISED, cod.NO_TRIGGER, cod.DISTRIBUTED, cod.DEFAULT)
    }
    return _cod_figure("3c: delay", "FAP power (dBm)", "Mean rounds of 0.1 s to the alarm", cod.POWERS_DBM, rounds)


def _tracks(curves: rls.Curves, title: str) -> Figure:
    figure = _figure(title)
    for forgetting, row in zip(rls.FORGETTING, figure.subplots(2, 2, sharex=True, sharey=True), strict=True):
        for entry, axes in enumerate(row):
            for scheme, colour in _COLOURS.items():
                width = 2.5 if scheme == rls.TRUTH else 1
                axes.plot(curves[scheme, forgetting][:, entry], label=scheme, color=colour, linewidth=width)
            axes.set(title=f"θ{'₁₂'[entry]}, β = {forgetting}", xlabel="Step", ylabel="Power", ylim=(-0.4, 2))
            axes.label_outer()
    return figure


def _errors(curves: rls.Curves) -> Figure:
    figure = _figure(f"RLS Fig. 3: error for a fixed θ, mean of {len(next(iter(curves.values())))} runs")
    for forgetting, axes in zip(rls.FORGETTING, figure.subplots(2, sharex=True, sharey=True), strict=True):
        for scheme in (rls.ALONE, rls.LADMM, rls.GADMM, rls.DEFAULT):
            axes.semilogy(curves[scheme, forgetting].mean(axis=0), label=scheme, color=_COLOURS[scheme])
        axes.set(title=f"β = {forgetting}", xlabel="Step", ylabel="‖θ̂ − θ‖²")
        axes.label_outer()
    return figure
