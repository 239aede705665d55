"""The dashboards.

A query takes `max by` a cell or partition, since for one scrape after a rebalance two workers may both show it.
"""

import re
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import dashboard, table, text
from grafana_foundation_sdk.builders.common import TableSortByFieldState
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as option
from grafana_foundation_sdk.models import dashboard as model

from deploy.grafana import panels
from deploy.grafana.panels import cell_link, graph, listing, number, properties, steps
from femtowatch.processors.pipeline.method import CellState

RUNBOOK = Path(__file__).parents[2] / "docs/runbook.md"
TAG = "femtowatch"
STATE = "max by (cell) (femtowatch_cell_state)"
THIS_CELL = '{cell="$cell"}'
PARTITION = "{{stage}} {{partition}}"
STATE_MEANINGS = {
    CellState.FAULTY: "Cells with an open alarm.",
    CellState.SUSPECT: "Evidence of a fault is growing, and is short of the threshold.",
    CellState.HEALTHY: "Watched, with no sign of a fault.",
    CellState.LEARNING: "Too new to be judged.",
    CellState.SILENT: "Usually reports at this time and has stopped, with no open alarm.",
    CellState.PLANNED: "In maintenance or asleep, by plan.",
    CellState.UNOBSERVED: "Too few phones or sensors hear it for an outage to be noticed. That is not a fault.",
}


def build() -> dict[str, str]:
    """The JSON of each dashboard, by file name."""
    encoder = JSONEncoder(sort_keys=True, indent=1)
    boards = (board().build() for board in (network, cell_map, cell, pipeline, runbook))
    return {f"{board.title.lower()}.json": encoder.encode(board) + "\n" for board in boards}


def _board(name: str, description: str, *contents: Any) -> dashboard.Dashboard:
    others = panels.link("").type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    board = (
        dashboard.Dashboard(name)
        .uid(f"femtowatch-{name.lower()}")
        .description(description)
        .tags([TAG])
        .readonly()
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True).include_vars(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for panel_id, panel in enumerate(contents, 1):
        board.with_panel(panel.id(panel_id))
    return board


def _rate(counter: str, by: str) -> str:
    return f"sum by ({by}) (rate(femtowatch_{counter}[$__rate_interval]))"


def _open_alarms(selector: str) -> table.Panel:
    # The recorded series keeps an alarm in view while no worker reports its shard.
    alarms = f"femtowatch_alarm_raised_timestamp_seconds{selector} or femtowatch:alarm_raised:held{selector}"
    return (
        listing(
            "Open alarms",
            "Newest first. The time is that of the feed.",
            f"1000 * max by (cell, kind, severity, name, area, inventory, why, impact) ({alarms})",
            ["cell", "kind", "severity", "Value", "name", "area", "inventory", "why", "impact"],
        )
        .no_value("none")
        .sort_by([TableSortByFieldState().display_name("since").desc(True)])
        .override_by_name("Value", properties(displayName="since", unit=panels.CLOCK_TIME, custom_width=150))
        .override_by_name("cell", properties(links=[cell_link("__data.fields.cell").build()], custom_width=130))
        .override_by_name("area", properties(custom_width=100))
        .override_by_name("name", properties(custom_width=140))
        .override_by_name("severity", properties(custom_width=90))
        .override_by_name("why", properties(custom_wrapText=True, custom_inspect=True))
        .override_by_name("impact", properties(custom_wrapText=True, custom_inspect=True))
        .override_by_name(
            "kind",
            properties(
                mappings=panels.KINDS, custom_width=110, custom_cellOptions=option.TableColoredBackgroundCellOptions()
            ),
        )
    )


def _state_count(state: CellState) -> Any:
    name = state.name.lower()
    expr = f'sum(max by (partition) (femtowatch_cells{{state="{name}"}}))'
    count = number(name.capitalize(), STATE_MEANINGS[state], expr)
    count = count.span(3 if state == CellState.FAULTY else 2)
    return count.thresholds(steps("text", (1, panels.STATE_COLOURS[state])))


def network() -> dashboard.Dashboard:
    alarms = "femtowatch_alarm_raised_timestamp_seconds"
    newest_alarms = f"max by (cell) (max_over_time({alarms}[$__range] @ end()))"
    delays = "sum by (le) (increase(femtowatch_detection_delay_seconds_bucket[$__range]))"
    return _board(
        "Network",
        "What is down, where, since when, and why we think so.",
        *map(_state_count, STATE_MEANINGS),
        number(
            "Reports",
            "With none coming in, no alarm is raised or cleared.",
            'sum(rate(femtowatch_messages_total{stage="fap"}[1m]))',
            "suffix:/s",
        )
        .decimals(0)
        .thresholds(steps("red", (0.001, "text")))
        .span(3),
        number(
            "Behind by",
            "How old this view is: the age of the newest report on the slowest partition.",
            'time() - min(femtowatch_event_timestamp_seconds{stage="mbs"})',
            "s",
        )
        .thresholds(steps("text", (60, "orange"), (300, "red")))
        .span(3),
        number(
            "Time to alarm",
            "The approximate median, from when a dead cell was last heard or another fault first showed.",
            f"histogram_quantile(0.5, {delays}) >= 0",
            "s",
        )
        .no_value("no alarm")
        .span(3),
        _open_alarms("").span(24).height(12),
        panels.state_timeline(
            "Cells that alarmed",
            "When each had an open alarm. These are the 25 with the newest alarms in the time range.",
            f"{CellState.FAULTY.value} * group by (cell) ({alarms}) and on (cell) topk(25, {newest_alarms})",
        )
        .data_links([cell_link("__field.labels.cell")])
        .span(15)
        .height(12),
        listing(
            "Blind spots",
            "The 50 cells whose outage would take longest to notice.",
            "topk(50, max by (cell) (femtowatch_cell_notice_within_seconds))",
            ["cell", "Value"],
        )
        .sort_by([TableSortByFieldState().display_name("noticed within").desc(True)])
        .override_by_name("Value", properties(displayName="noticed within", unit="s", mappings=panels.NEVER))
        .override_by_name("cell", properties(links=[cell_link("__data.fields.cell").build()]))
        .span(9)
        .height(12),
    )


def cell_map() -> dashboard.Dashboard:
    """Grafana fits a map to its data again at every refresh, so this dashboard refreshes only when asked to."""
    located = 'topk by (cell) (1, femtowatch_cell_info{lat!=""})'
    ranks = " or ".join(f"({STATE} == {state.value}) * 0 + {rank}" for rank, state in enumerate(panels.MAP_ORDER))
    return _board(
        "Map",
        "Where the faulty cells are.",
        number(
            "As of", "The map keeps your zoom until you press Refresh.", "vector(1000 * time())", panels.CLOCK_TIME
        ).span(24),
        panels.cell_map(
            "Cells",
            "Cells that the inventory locates. It stays empty without one.",
            # Sorted, so that faulty cells are drawn last.
            f"sort(({ranks}) * on (cell) group_left (name, lat, lon) {located})",
        )
        .span(24)
        .height(20),
    ).refresh("")


def runbook() -> dashboard.Dashboard:
    """A panel for each entry of the runbook, so that an alert can link to its own."""
    entries = re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", RUNBOOK.read_text("utf-8"), re.M | re.S)
    ids = {title.lower(): number for number, (title, _) in enumerate(entries, 1)}

    def link(match: re.Match[str]) -> str:
        words, page, anchor = match.groups()
        return f"{words} (`docs/{page}`)" if page else f"[{words}](/d/femtowatch-runbook?viewPanel={ids[anchor]})"

    texts = ((title, re.sub(r"\[(.*?)\]\(([^#)]*)#?(.*?)\)", link, body).strip()) for title, body in entries)
    contents = (
        text.Panel().title(title).content(body).span(24).height(3 + body.count("\n") * 3 // 4) for title, body in texts
    )
    return _board("Runbook", "What to do about each alert.", *contents).refresh("")


def _of_cell(metric: str) -> str:
    return f"max(femtowatch_cell_{metric}{THIS_CELL})"


def cell() -> dashboard.Dashboard:
    dashed = properties(custom_lineStyle=option.LineStyle("dash", [8, 6]), custom_fillOpacity=0)
    board = _board(
        "Cell",
        "One cell's evidence.",
        number("State", "The cell's state now.", _of_cell("state")).mappings(panels.STATES).span(3),
        number(
            "Last heard",
            "When a phone or a sensor last heard it.",
            f"1000 * {_of_cell('last_heard_timestamp_seconds')}",
            panels.CLOCK_TIME,
        ).span(4),
        number(
            "Usual traffic",
            "The reports that it serves, as a mean over the day.",
            f"3600 * {_of_cell('usual_reports_per_second')}",
            "suffix:/h",
        )
        .decimals(0)
        .span(3),
        number(
            "Outage noticed within",
            "With the phones and sensors that hear it now.",
            _of_cell("notice_within_seconds"),
            "s",
        )
        .mappings(panels.NEVER)
        .span(4),
        listing(
            "Inventory",
            "Empty for a cell that no inventory lists.",
            f"topk(1, femtowatch_cell_info{THIS_CELL})",
            ["name", "area", "lat", "lon"],
        )
        .span(10)
        .height(3),
        _open_alarms(THIS_CELL).span(24).height(4),
        graph(
            "Evidence",
            "The log-likelihood ratio for a fault, where each nat makes the odds 2.7 times higher. An alarm is raised"
            " at the threshold.",
            "suffix: nats",
            {"evidence": _of_cell("evidence_nats"), "threshold": _of_cell("threshold_nats")},
        )
        .fill_opacity(20)
        .override_by_name("threshold", dashed),
        graph(
            "Expected and heard",
            "Its usual RSRP, and the RSRP that phones report.",
            "dBm",
            {"expected": _of_cell("expected_dbm"), "heard": _of_cell("heard_dbm")},
        ).override_by_name("expected", dashed),
        graph(
            "Sensed power",
            "Transmit power estimated from the sensors' observations, in their unit. Empty without sensors.",
            "none",
            {"band {{band}}": f"max by (band) (femtowatch_estimated_power{THIS_CELL})"},
        ).axis_soft_min(0),
        panels.state_timeline("History", "The cell's state.", f"max by (cell) (femtowatch_cell_state{THIS_CELL})")
        .span(24)
        .height(4),
    )
    return board.with_variable(
        dashboard.QueryVariable("cell")
        .label("Cell")
        .datasource(panels.SOURCE)
        .query("label_values(femtowatch_cell_state, cell)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def _by_partition(title: str, description: str, unit: str, expr: str) -> Any:
    return graph(title, description, unit, {PARTITION: f"max by (stage, partition) ({expr})"}).axis_soft_min(0)


def _workers(status: str, colour: str) -> Any:
    expr = f'sum(femtowatch_worker_status{{status="{status}"}})'
    count = number(f"Workers {status}", "Workers whose /health gives this status.", expr)
    return count.thresholds(steps("text", (1, colour))).span(4)


def pipeline() -> dashboard.Dashboard:
    per_second = "suffix:/s"
    return _board(
        "Pipeline",
        "Whether the monitor itself is well.",
        _workers("running", "green"),
        _workers("recovering", "yellow"),
        _workers("stuck", "red"),
        number("Workers unreachable", "Workers that Prometheus cannot scrape.", 'sum(1 - up{job="femtowatch"})')
        .thresholds(steps("text", (1, "red")))
        .span(4),
        number(
            "Partitions left behind",
            "Alarms are decided without their reports.",
            "max(femtowatch_sources_left_behind)",
        )
        .thresholds(steps("text", (1, "red")))
        .span(4),
        number(
            "Cells without series",
            "Cells beyond --metrics-max-cells. They are watched all the same.",
            "sum(femtowatch_cells_beyond_budget)",
        ).span(4),
        graph(
            "Messages accepted",
            "Reports (fap), observations (sensing) and triggers (mbs).",
            per_second,
            {PARTITION: _rate("messages_total", "stage, partition")},
        ),
        graph(
            "Triggers",
            "Evidence that the first stages send to the stage that decides alarms.",
            per_second,
            {"{{kind}}": _rate("triggers_total", "kind")},
        ),
        graph(
            "Refused and ignored",
            "Refused messages are listed in the dead-letters topic. Ignored ones were well formed, but of no use.",
            per_second,
            {
                "refused: {{reason}}": _rate("dead_letters_total", "reason"),
                "ignored: {{reason}}": _rate("ignored_total", "reason"),
            },
        ),
        _by_partition("Consumer lag", "Messages waiting on the broker.", "short", "femtowatch_consumer_lag_messages"),
        _by_partition(
            "Event-time lag", "The age of the newest message used.", "s", "time() - femtowatch_event_timestamp_seconds"
        ),
        graph(
            "Alarm events",
            "In the last five minutes.",
            "short",
            {"{{kind}} {{event}}": "round(sum by (event, kind) (increase(femtowatch_alarms_total[5m])))"},
        ),
        _by_partition(
            "Checkpoint age",
            "The input that a restart would read again.",
            "s",
            "time() - femtowatch_checkpoint_timestamp_seconds",
        ),
        _by_partition(
            "Checkpoint duration", "How long the last checkpoint took.", "s", "femtowatch_checkpoint_duration_seconds"
        ),
        _by_partition("Checkpoint size", "What the last one wrote.", "bytes", "femtowatch_checkpoint_size_bytes"),
        graph(
            "CPU",
            "A worker can use one core.",
            "percentunit",
            {"{{instance}}": 'rate(process_cpu_seconds_total{job="femtowatch"}[$__rate_interval])'},
        ),
        graph(
            "Memory", "Resident memory.", "bytes", {"{{instance}}": 'process_resident_memory_bytes{job="femtowatch"}'}
        ),
        listing(
            "Partitions",
            "Which worker processes each partition.",
            "count by (stage, partition, instance) (femtowatch_messages_total)",
            ["stage", "partition", "instance"],
        )
        .span(8)
        .height(8),
    )
