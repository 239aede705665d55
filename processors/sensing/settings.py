"""Settings of cooperative sensing."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

EstimatorName = Literal["adaptive", "ladmm", "gadmm"]


class SensingSettings(Struct, frozen=True):
    estimator: Annotated[
        EstimatorName, Meta(description="The power estimator: ours, or LADMM or GADMM as published.")
    ] = "adaptive"
    forgetting: Annotated[float, Meta(gt=0, le=1, description="LADMM and GADMM: the forgetting factor β.")] = 0.9
    sparsity: Annotated[float, Meta(ge=0, le=1e100, description="LADMM and GADMM: the weight μ of the l1 norm.")] = 10.0
    penalty: Annotated[float, Meta(gt=0, le=1e100, description="LADMM and GADMM: c, in ρ = c·βⁿ.")] = 100.0
    block_steps: Annotated[int, Meta(ge=1, description="LADMM and GADMM: Ns, the steps between resets.")] = 10
    consensus: Annotated[
        Literal["converged", "single"],
        Meta(description="LADMM and GADMM: average until sensors agree, or exchange once an iteration."),
    ] = "converged"
    sensor_graph: Annotated[
        tuple[tuple[str, str], ...],
        Meta(description="LADMM and GADMM: the pairs of sensors that exchange messages. Complete if empty."),
    ] = ()
    gain_error_db: Annotated[
        float, Meta(ge=1, le=12, description="How far a stated gain may be from the true one (standard deviation).")
    ] = 3.0
    steady_after_s: Annotated[
        float, Meta(gt=0, description="How long a transmitter must stay on before sensors take its fall for a fault.")
    ] = 2700.0
    step_wait_s: Annotated[float, Meta(ge=0, le=3600, description="Longest wait for a step's missing sensors.")] = 30.0
    max_sensing_mb: Annotated[float, Meta(gt=0, description="Most memory for the bands of one partition.")] = 512.0
    max_band_sensors: Annotated[int, Meta(ge=1, description="Most sensors tracked in one band.")] = 512
    max_band_transmitters: Annotated[int, Meta(ge=1, description="Most transmitters tracked in one band.")] = 128
