"""Settings of the paper's method."""

from typing import Annotated

from msgspec import Meta, Struct


class CodSettings(Struct, frozen=True, kw_only=True):
    """The defaults suit phones' real reports. `simulator.papers.cod.world` holds those of the paper's own model."""

    cod_range_m: Annotated[
        float, Meta(gt=0, description="COD: cooperation range R. With inf, all FAPs cooperate and need no location.")
    ] = 600.0
    cod_noise_dbm: Annotated[
        float, Meta(ge=-160, le=-40, description="COD: noise power N0, the level of a cell that is not listed.")
    ] = -125.0
    cod_samples: Annotated[
        int, Meta(ge=1, le=10**9, description="COD: signal samples M in a reading, which scatters by 1/sqrt(M).")
    ] = 10
    cod_design_snr_db: Annotated[
        float, Meta(ge=-60, le=20, description="COD: how far above noise the SPRT takes a healthy cell to be.")
    ] = -20.0
    cod_alpha: Annotated[float, Meta(gt=0, lt=0.5, description="COD: false-alarm rate of one test.")] = 0.01
    cod_beta: Annotated[float, Meta(gt=0, lt=0.5, description="COD: misdetection rate of one test.")] = 0.01
    cod_round_s: Annotated[float, Meta(ge=0.001, le=3600, description="COD: length of a detection round.")] = 1.0
    cod_margin_db: Annotated[
        float, Meta(ge=0, le=100, description="COD: a prediction within this of the noise triggers nothing.")
    ] = 3.0
    cod_benchmark_rows: Annotated[int, Meta(ge=4, le=1024, description="COD: reports in a FAP's benchmark.")] = 64
    cod_neighbours: Annotated[int, Meta(ge=2, le=256, description="COD: cells in a FAP's benchmark.")] = 16
    cod_rank: Annotated[int, Meta(ge=1, le=64, description="COD: rank d of the factorisation.")] = 4
    cod_smoothing: Annotated[float, Meta(ge=0, le=1000, description="COD: weight lambda of the graph term.")] = 0.01
