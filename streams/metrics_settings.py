"""Settings of the metrics and their server."""

from typing import Annotated

from msgspec import Meta, Struct

PASSWORD_VARIABLE = "FEMTOWATCH_METRICS_PASSWORD"


class MetricsSettings(Struct, frozen=True):
    metrics_host: Annotated[str, Meta(min_length=1, description="Address of the live page, API and metrics.")] = (
        "127.0.0.1"
    )
    metrics_port: Annotated[int, Meta(ge=0, le=65535, description="Their port; 0 takes any free one.")] = 9610
    metrics_allowed_hosts: Annotated[
        str, Meta(description="On loopback, the host names to answer besides local ones, with commas between.")
    ] = ""
    metrics_password_file: Annotated[
        str | None, Meta(description=f"Holds a password for all but /health and /ready; or set {PASSWORD_VARIABLE}.")
    ] = None
    metrics_max_cells: Annotated[
        int, Meta(ge=0, description="Most cells with series of their own. A faulty cell always has them.")
    ] = 10_000
