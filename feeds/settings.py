"""Settings that say how to read an operator's feed."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Mapping(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a foreign message keeps what a report needs. Each value is a JMESPath expression."""

    ts: str  # from the report, or from the message if it starts with `$.`; so are the next five
    serving: str
    serving_rsrp: str | None = None
    ue: str | None = None
    area: str | None = None
    eci: str | None = None
    reports: str | None = None  # from the message: its list of reports, if it holds several
    neighbours: str | None = None  # from the report: its list of cells heard, or an object from cell to RSRP
    cell: str | None = None  # from a neighbour
    rsrp: str | None = None  # from a neighbour
    skip: str | None = None  # from the message: what shows that one with no report is of another kind, and no fault

    def __post_init__(self) -> None:
        if (self.cell is None) != (self.rsrp is None) or (self.cell and not self.neighbours):
            raise ValueError("a list of neighbours needs all of `neighbours`, `cell` and `rsrp`")
        if not (self.neighbours or self.serving_rsrp):
            raise ValueError("the mapping finds no RSRP: give `neighbours` or `serving_rsrp`")


class ScanMapping(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a foreign JSON message keeps its one scan. Each value but `unit` is a JMESPath expression."""

    ts: str
    sensor: str
    neighbours: str  # its list of cells heard, or an object from cell to RSRP
    cell: str | None = None  # from a neighbour
    rsrp: str | None = None  # from a neighbour
    eci: str | None = None
    unit: Literal["dbm", "lte-index", "nr-index"] = "dbm"

    def __post_init__(self) -> None:
        if (self.cell is None) != (self.rsrp is None):
            raise ValueError("a list of neighbours needs both `cell` and `rsrp`")


# For Avro and Protobuf messages that have the fields of our own JSON.
OUR_SHAPE = Mapping(ts="ts", serving="serving", neighbours="rsrp", ue="ue", area="area", eci="eci")

PRESETS = {
    "oran": Mapping(
        reports="ueMeasReport.ueMeasReportList",
        ts="$.ueMeasReport.measTimeStampRf",
        ue='"ue-id"',
        serving="nrCellIdentity",
        serving_rsrp="servingCellRfReport.rsrp",
        neighbours="neighbourCellList",
        cell="nbCellIdentity",
        rsrp="nbCellRfReport.rsrp",
        skip="cellMeasReport",
    )
}


class FeedSettings(Struct, frozen=True):
    cells: Annotated[str | None, Meta(description="Inventory: a table of cells, locations and planned silences.")] = (
        None
    )
    unit: Annotated[
        Literal["dbm", "lte-index", "nr-index"] | None,
        Meta(description="What RSRP values are. Unset, they are dBm, and a feed that looks like indices is refused."),
    ] = None
    zone: Annotated[str, Meta(description="Zone of times that name none, like Europe/Berlin or +08:00.")] = "UTC"
    time_format: Annotated[
        str | None, Meta(description="For unusual times: a strptime format, `spreadsheet` or `unix`.")
    ] = None
    encoding: Annotated[
        str | None, Meta(description="Of text files, like gbk or cp1251. Unset, it is detected in each file.")
    ] = None
    preset: Annotated[Literal["oran"] | None, Meta(description="A built-in mapping of foreign JSON messages.")] = None
    mapping: Annotated[Mapping | None, Meta(description="Your own mapping of foreign JSON messages.")] = None
    scan_mapping: Annotated[ScanMapping | None, Meta(description="Your own mapping of foreign JSON scans.")] = None
    columns: Annotated[dict[str, str], Meta(description="Your files' header for each of our column names.")] = {}

    def __post_init__(self) -> None:
        if self.preset and self.mapping:
            raise ValueError("give `preset` or `mapping`, not both")

    @property
    def foreign(self) -> Mapping | None:
        """The mapping in force, if the feed's JSON is not ours."""
        return PRESETS[self.preset] if self.preset else self.mapping
