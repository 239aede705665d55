"""How CPU per report and state per cell change with the size of the network."""

import time

from benchmarks.timing import table
from femtowatch.feeds.json.json_reports import ScanningDecoder
from femtowatch.processors.state import codec
from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.local import Pipeline

SEED = 9002
BATCH = 5000
# Each size runs until it has learned, and is then timed on as many reports as the others.
LEAST_WARM_S = 1800
LEAST_WARM_REPORTS = 400_000
TIMED_REPORTS = 200_000
SIZES = (100, 1000, 10_000)


def main() -> None:
    warmed = {faps: _warm(faps) for faps in SIZES}
    seconds = {faps: [0.0, 0.0] for faps in SIZES}
    # The sizes take turns, so that the machine's changing load falls on all alike.
    for at in range(0, TIMED_REPORTS, 8 * BATCH):
        for faps, (pipeline, decoder, lines) in warmed.items():
            _time(pipeline, decoder, lines[at : at + 8 * BATCH], seconds[faps])
    results = {faps: [1e6 * s / TIMED_REPORTS for s in seconds[faps]] + _state_kb(warmed[faps][0]) for faps in SIZES}
    least = min(decode_us + detect_us for decode_us, detect_us, *_ in results.values())
    table(
        "One partition by size",
        ["Small cells", "Decoding, µs", "Both stages, µs", "× the cheapest", "State a cell, KB", "Compressed, KB"],
        [
            [
                f"{faps:,}",
                f"{decode:.2f}",
                f"{detect:.2f}",
                f"{(decode + detect) / least:.2f}",
                f"{kb:.1f}",
                f"{zip_kb:.1f}",
            ]
            for faps, (decode, detect, kb, zip_kb) in results.items()
        ],
    )


def _warm(faps: int) -> tuple[Pipeline, ScanningDecoder, list[bytes]]:
    run = simulate(PRESETS["busy"].but(faps=faps, hours=48, outages=0, night_load=1), SEED)
    pipeline = Pipeline()
    decoder = ScanningDecoder()
    lines = []
    reports = 0
    for stretch in run:
        if reports < LEAST_WARM_REPORTS or pipeline.clock < run.start + LEAST_WARM_S:
            pipeline.push(decoder.decode(report_lines(stretch.reports))[0])
            reports += len(stretch.reports)
        elif len(lines := lines + report_lines(stretch.reports)) >= TIMED_REPORTS:
            break
    return pipeline, decoder, lines[:TIMED_REPORTS]


def _time(pipeline: Pipeline, decoder: ScanningDecoder, lines: list[bytes], seconds: list[float]) -> None:
    for at in range(0, len(lines), BATCH):
        began = time.process_time()
        batch, _ = decoder.decode(lines[at : at + BATCH])
        decoded = time.process_time()
        pipeline.push(batch)
        seconds[0] += decoded - began
        seconds[1] += time.process_time() - decoded


def _state_kb(pipeline: Pipeline) -> list[float]:
    state = pipeline.snapshot()
    cells = len(pipeline.cells().names)
    return [size / cells / 1000 for size in (sum(a.nbytes for a in state.values()), len(codec.dumps(state)))]
