"""The kinds of panel that the dashboards share."""

from typing import Any

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    geomap,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as option
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.geomap import MapCenterID, TooltipMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from femtowatch.processors.pipeline.method import CellState

SOURCE = option.DataSourceRef("prometheus", "${datasource}")
CLOCK_TIME = "dateTimeAsLocalNoDateIfToday"  # of milliseconds
STATE_COLOURS = {
    CellState.FAULTY: "red",
    CellState.SUSPECT: "yellow",
    CellState.HEALTHY: "green",
    CellState.LEARNING: "blue",
    CellState.UNOBSERVED: "#8e99a6",
    CellState.SILENT: "orange",
    CellState.PLANNED: "purple",
}
# On the map, a later state is drawn larger, and over the earlier ones.
MAP_ORDER = (
    CellState.UNOBSERVED,
    CellState.LEARNING,
    CellState.PLANNED,
    CellState.HEALTHY,
    CellState.SUSPECT,
    CellState.SILENT,
    CellState.FAULTY,
)


def mapping(results: dict[Any, tuple[str, str]]) -> list[model.ValueMapping]:
    """Show each value as a text in a colour."""
    return [model.ValueMap({str(value): model.ValueMappingResult(*result) for value, result in results.items()})]


STATES = mapping({state.value: (state.name.lower(), colour) for state, colour in STATE_COLOURS.items()})
KINDS = mapping(
    {"outage": ("outage", "red"), "degraded": ("degraded", "orange"), "not_serving": ("not serving", "purple")}
)
# A blind spot's delay is infinite.
NEVER = [model.RangeMap(model.DashboardRangeMapOptions(1e9, None, model.ValueMappingResult("never", "orange")))]


def steps(base: str, *above: tuple[float, str]) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(None, base), *(model.Threshold(*step) for step in above)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def properties(**values: Any) -> list[model.DynamicConfigValue]:
    """Field overrides. `custom_width` stands for Grafana's `custom.width`."""
    return [model.DynamicConfigValue(name.replace("_", "."), value) for name, value in values.items()]


def link(title: str) -> dashboard.DashboardLink:
    """By default the SDK tucks a link away in a menu."""
    return dashboard.DashboardLink(title).placement(None)


def cell_link(cell: str) -> dashboard.DashboardLink:
    """To the Cell dashboard. `cell` is the Grafana variable that holds the id."""
    url = f"/d/femtowatch-cell?var-cell=${{{cell}:percentencode}}&${{datasource:queryparam}}&${{__url_time_range}}"
    return link("Open the cell").url(url)


def _panel(builder: Any, title: str, description: str, queries: list[prometheus.Dataquery]) -> Any:
    targets = [query.ref_id(ref_id).datasource(SOURCE) for ref_id, query in zip("ABCD", queries, strict=False)]
    return builder.title(title).description(description).datasource(SOURCE).targets(targets)


def _rows(expr: str) -> list[prometheus.Dataquery]:
    """A query that gives a column per label, and one named Value."""
    return [prometheus.Dataquery().expr(expr).instant().format(PromQueryFormat.TABLE)]


def _lines(by_legend: dict[str, str]) -> list[prometheus.Dataquery]:
    return [prometheus.Dataquery().expr(expr).range().legend_format(legend) for legend, expr in by_legend.items()]


def _legend(shown: bool) -> common.VizLegendOptions:
    legend = common.VizLegendOptions().display_mode(option.LegendDisplayMode.LIST)
    return legend.placement(option.LegendPlacement.BOTTOM).show_legend(shown)


def number(title: str, description: str, expr: str, unit: str = "none") -> stat.Panel:
    """The value now. With no data it says so, and never shows a calm zero."""
    return (
        _panel(stat.Panel(), title, description, [prometheus.Dataquery().expr(expr).instant()])
        .unit(unit)
        .no_value("unknown")
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(option.BigValueGraphMode.NONE)
        .color_mode(option.BigValueColorMode.VALUE)
        .thresholds(steps("text"))
        .height(3)
    )


def graph(title: str, description: str, unit: str, by_legend: dict[str, str]) -> timeseries.Panel:
    return (
        _panel(timeseries.Panel(), title, description, _lines(by_legend))
        .unit(unit)
        .line_width(2)
        .legend(_legend(shown=True))
        .tooltip(common.VizTooltipOptions().mode(option.TooltipDisplayMode.MULTI).sort(option.SortOrder.DESCENDING))
        .span(8)
        .height(8)
    )


def listing(title: str, description: str, expr: str, columns: list[str]) -> table.Panel:
    """A table of these labels, in this order. A label that no row has takes no room."""
    chosen = {"includeByName": dict.fromkeys(columns, True), "indexByName": {at: columns.index(at) for at in columns}}
    panel = _panel(table.Panel(), title, description, _rows(expr)).show_header(True).filterable(True)
    return panel.with_transformation(model.DataTransformerConfig("organize", options=chosen))


def state_timeline(title: str, description: str, expr: str) -> statetimeline.Panel:
    return (
        _panel(statetimeline.Panel(), title, description, _lines({"{{cell}}": expr}))
        .mappings(STATES)
        # Under the threshold scheme, the timeline shows ranges of values and ignores the mappings.
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
        .merge_values(True)
        .show_value(option.VisibilityMode.AUTO)
        .fill_opacity(80)
        .legend(_legend(shown=False))
        .tooltip(common.VizTooltipOptions().mode(option.TooltipDisplayMode.SINGLE))
    )


def cell_map(title: str, description: str, expr: str) -> geomap.Panel:
    """Markers at `lat` and `lon`, which grow with the value: the place of the cell's state in MAP_ORDER."""
    location = common.FrameGeometrySource().mode(option.FrameGeometrySourceMode.COORDS).latitude("lat").longitude("lon")
    style = {"color": {"field": "Value"}, "size": {"field": "Value", "fixed": 5, "min": 2, "max": 11}, "opacity": 0.8}
    markers = common.MapLayerOptions().type("markers").name("Cells").location(location).tooltip(True)
    ranks = {rank: (state.name.lower(), STATE_COLOURS[state]) for rank, state in enumerate(MAP_ORDER)}
    numbers = [{"targetField": label, "destinationType": "number"} for label in ("lat", "lon")]
    links = [cell_link("__data.fields.cell").build()]
    return (
        _panel(geomap.Panel(), title, description, _rows(expr))
        .with_transformation(model.DataTransformerConfig("convertFieldType", options={"conversions": numbers}))
        .override_by_name("Value", properties(displayName="state", mappings=mapping(ranks), min=0, max=max(ranks)))
        .override_by_name("cell", properties(links=links))
        .view(geomap.MapViewConfig().id(MapCenterID.FIT).all_layers(True).zoom(17).padding(10))
        .controls(geomap.ControlsOptions().show_zoom(True).show_attribution(True).show_scale(True))
        .basemap(common.MapLayerOptions().type("default").name("Base map"))
        .layers([markers.config({"style": style, "showLegend": False})])
        .tooltip(geomap.TooltipOptions().mode(TooltipMode.DETAILS))
    )
