"""The report's plots, drawn by Matplotlib as SVG to set inside the page."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import tzinfo
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from femtowatch.report.model import COLOURS, Alarm, InjectedFault, duration, printable
from femtowatch.topics.inventory import CellInfo

DAY_S = 86_400  # Matplotlib counts days from the Unix epoch
MOST_LABELS = 24
MOST_LABEL_CHARACTERS = 22
MOST_TRACE_POINTS = 200
MOST_BARS = 240

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "femtowatch",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": COLOURS["rule"],
    "axes.axisbelow": True,
    "grid.color": COLOURS["rule"],
    "xtick.color": COLOURS["rule"],
    "ytick.color": COLOURS["rule"],
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), COLOURS["muted"]),
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw inside this. It sets aside the user's own Matplotlib settings, such as typesetting by TeX."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
        yield


def cell_map(places: Sequence[CellInfo], states: Mapping[str, str], alarms: Sequence[Alarm]) -> Markup | None:
    """The cells by their last state, and on top those that alarmed. None if no location is known."""
    figure = Figure(figsize=(5.2, 4.4), layout="constrained")
    axes = figure.add_subplot()
    points = _locate(axes, places)
    if not points:
        return None
    latest = {alarm.cell: alarm for alarm in sorted(alarms, key=lambda alarm: alarm.is_open) if alarm.cell in points}
    size = float(np.clip(90 / math.sqrt(len(points)), 1.5, 6))
    for state in ("unobserved", "learning", "healthy", "suspect"):
        xy = [point for cell, point in points.items() if cell not in latest and states.get(cell, "unobserved") == state]
        if xy:
            axes.plot(*np.transpose(xy), "o", ms=size, mew=0, color=COLOURS[state], rasterized=len(points) > 1000)
    few = len(latest) <= MOST_LABELS
    for cell, alarm in latest.items():
        colour = COLOURS[alarm.kind]
        face = colour if alarm.is_open else "white"
        mark: Any = {"ms": 9, "mew": 2} if few else {"ms": 4, "mew": 1}
        axes.plot(*points[cell], "o", mec=colour, mfc=face, zorder=3, url=_link(alarm), **mark)
        if few:
            place: Any = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center"}
            plate = {"boxstyle": "round,pad=0.1", "fc": "white", "alpha": 0.75, "lw": 0}
            axes.annotate(_label(cell), points[cell], size=8, color=COLOURS["ink"], bbox=plate, zorder=2.5, **place)
    axes.margins(0.08)
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.locator_params(nbins=5)
    return _svg(figure)


def _locate(axes: Axes, places: Sequence[CellInfo]) -> dict[str, tuple[float, float]]:
    """Use whichever kind of coordinates more cells have."""
    grid = {at.cell: (at.x_m, at.y_m) for at in places if at.x_m is not None and at.y_m is not None}
    globe = {at.cell: (at.lon, at.lat) for at in places if at.lon is not None and at.lat is not None}
    if len(grid) >= len(globe):
        axes.set(xlabel="x (m)", ylabel="y (m)")
        axes.set_aspect(1, adjustable="datalim")
        return grid
    latitude = np.median([lat for _, lat in globe.values()])
    axes.set(xlabel="longitude (°)", ylabel="latitude (°)")
    axes.set_aspect(1 / max(0.05, math.cos(math.radians(latitude))), adjustable="datalim")
    return globe


def timeline(
    span: tuple[float, float],
    reports_by_minute: Mapping[int, int],
    alarms: Sequence[Alarm],
    faults: Sequence[InjectedFault],
    beside_map: bool,
    zone: tzinfo,
) -> Markup:
    """A row per cell that alarmed or had a fault, above the rate of reports."""
    starts = sorted([(alarm.raised_at, alarm.cell) for alarm in alarms] + [(at.start, at.cell) for at in faults])
    rows = {cell: row for row, cell in enumerate(dict.fromkeys(cell for _, cell in starts))}
    size_in = (7.8, 4.4) if beside_map else (13, min(4.4, 2 + 0.25 * len(rows)))
    figure = Figure(figsize=size_in, layout="constrained")
    if rows:
        bars, rate = figure.subplots(2, sharex=True, height_ratios=(size_in[1] - 1.2, 0.8))
        _draw_alarms(bars, rows, alarms, faults, span[1])
    else:
        rate = figure.add_subplot()
    _draw_rate(rate, span, reports_by_minute)
    locator = AutoDateLocator(zone, minticks=3, maxticks=9)
    rate.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, zone, show_offset=False))
    rate.set_xlim(span[0] / DAY_S, max(span[1], span[0] + 60) / DAY_S)
    return _svg(figure)


def _draw_alarms(
    axes: Axes, rows: dict[str, int], alarms: Sequence[Alarm], faults: Sequence[InjectedFault], end: float
) -> None:
    height = max(len(rows), 3)
    thickness = float(np.clip(130 / height, 1.2, 12))

    def bars(spans: list[tuple[str, float, float]], shift: float = 0, **style: Any) -> Any:
        y = [rows[cell] + shift for cell, _, _ in spans]
        return axes.hlines(y, [at[1] / DAY_S for at in spans], [at[2] / DAY_S for at in spans], **style)

    colours = [COLOURS[alarm.kind] for alarm in alarms]
    if alarms:
        bars([(at.cell, at.began_at, at.raised_at) for at in alarms], colors=colours, lw=thickness, alpha=0.3)
        raised = bars([(at.cell, at.raised_at, at.cleared_at or end) for at in alarms], colors=colours, lw=thickness)
        raised.set_urls([_link(alarm) for alarm in alarms])
        # An alarm of seconds in a feed of days would be thinner than a pixel.
        x = [at.raised_at / DAY_S for at in alarms]
        y = [rows[at.cell] for at in alarms]
        axes.scatter(x, y, s=thickness**2, c=colours, marker="|", linewidths=1.5)
    if faults:
        bars([(at.cell, at.start, min(at.end, end)) for at in faults], 0.38, colors=COLOURS["ink"], lw=thickness / 7)
    named = list(rows) if len(rows) <= MOST_LABELS else []
    axes.set_yticks(range(len(named)), [_label(cell) for cell in named], color=COLOURS["ink"])
    axes.set(ylim=(height - 0.3, -0.7), ylabel="" if named else f"{len(rows):,} cells, by first alarm")
    axes.grid(axis="x")


def _draw_rate(axes: Axes, span: tuple[float, float], reports_by_minute: Mapping[int, int]) -> None:
    first = int(span[0] // 60)
    last = int(span[1] // 60)
    edges = np.unique(np.linspace(first, last + 1, MOST_BARS + 1).round())
    counts, _ = np.histogram(list(reports_by_minute), edges - 0.5, weights=list(reports_by_minute.values()))
    axes.stairs(counts / np.diff(edges), edges * 60 / DAY_S, fill=True, color="#c5cfdb")
    axes.set(ylabel="reports\na minute", ylim=(0, None))
    axes.yaxis.set(major_locator=MaxNLocator(2), major_formatter=EngFormatter(sep=""))
    axes.grid(axis="x")


class EvidencePlotter:
    """Plots evidence against its threshold. It reuses one bare figure, since building axes costs ten times as much."""

    def __init__(self) -> None:
        self._figure = Figure(figsize=(4.2, 1.6))
        axes = self._figure.add_axes((0.02, 0.17, 0.95, 0.68), xlim=(-0.01, 1.02), ylim=(0, 1.07))
        axes.set_axis_off()
        axes.axhline(0, color=COLOURS["rule"], clip_on=False)
        (self._area,) = axes.fill([0], [0], alpha=0.14, lw=0)
        (self._line,) = axes.plot([], [], lw=1.8, marker="o", ms=5, markevery=[-1])
        self._threshold = axes.axhline(0, color=COLOURS["muted"], lw=0.9, dashes=(4, 3))
        self._threshold_label = axes.text(0, 0, "", va="bottom")
        self._total_label = axes.text(1.02, 1.1, "", ha="right", color=COLOURS["ink"], weight="bold")
        self._start_label = axes.text(0, -0.17, "")
        axes.text(1.02, -0.17, "alarm", ha="right")

    def plot(self, alarm: Alarm) -> Markup | None:
        """None if the alarm has no evidence in numbers. With a total and no trace, the total is a bar."""
        total = alarm.evidence.get("log_likelihood_ratio")
        threshold = alarm.evidence.get("threshold")
        trace = np.array(alarm.evidence.get("trace") or ([] if total is None else [(alarm.raised_at, total)]), float)
        if not len(trace) or not np.isfinite(trace).all():
            return None
        ts, nats = trace[np.unique(np.linspace(0, len(trace) - 1, MOST_TRACE_POINTS).round().astype(int))].T
        start = min(alarm.began_at, ts.min(), alarm.raised_at - 1)
        low = min(0.0, nats.min())
        high = max(nats.max(), threshold or 0, 1e-9)
        # Evidence comes in steps, and holds between them. Late reports count from when they came.
        x = np.repeat([0, *np.maximum.accumulate((ts - start) / (alarm.raised_at - start)).clip(0, 1), 1], 2)[1:-1]
        y = (np.repeat([0, *nats], 2) - low) / (high - low)
        self._line.set(data=(x, y), color=COLOURS[alarm.kind])
        self._area.set(xy=np.column_stack(([*x, 1], [*y, y[0]])), color=COLOURS[alarm.kind])
        level = ((threshold or 0) - low) / (high - low)
        self._threshold.set(ydata=[level, level], visible=threshold is not None)
        self._threshold_label.set(y=level + 0.02, text="" if threshold is None else f"threshold {threshold:.1f}")
        self._total_label.set_text(f"evidence {nats[-1] if total is None else total:.1f}")
        self._start_label.set_text(f"{duration(alarm.raised_at - start)} before")
        return _svg(self._figure)


def _link(alarm: Alarm) -> str:
    return f"#alarm-{alarm.number}"


def _label(cell: str) -> str:
    text = printable(cell)
    return text if len(text) <= MOST_LABEL_CHARACTERS else f"…{text[1 - MOST_LABEL_CHARACTERS :]}"


def _svg(figure: Figure) -> Markup:
    """Matplotlib escapes the text. Group ids would repeat from plot to plot, and a tenth of a point is enough."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=metadata, transparent=True, dpi=200)
    svg = buffer.getvalue()
    svg = re.sub(r'(?<=<g) id="[^"]*"|(?<=>)\n\s*(?=<)', "", svg[svg.index("<svg") :])
    svg = re.sub(r'(?<=<path d=")[^"]*', lambda path: re.sub(r"(?<=\.\d)\d+|\n", "", path[0]), svg)
    return Markup(re.sub(r'(<a [^>]*) target="_blank"', r"\1", svg))
