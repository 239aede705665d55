"""How CPU per report and state per cell change with the size of the network."""

import time

from benchmarks.timing import table
from femtowatch.processors import state_codec
from femtowatch.simulator.lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.local import Pipeline
from femtowatch.topics.decode import ReportDecoder

SEED = 9002
BATCH = 5000
# Every size sees the same stretch of time, so its cells are equally far into learning.
WARM_HOURS, TIMED_HOURS = 0.75, 0.15


def main() -> None:
    _measure(20, 1)  # compiles
    # A small town has few reports in that time, so it is run several times over.
    results = {faps: _measure(faps, towns) for faps, towns in ((100, 20), (1000, 3), (10_000, 1))}
    least = min(decode_us + detect_us for decode_us, detect_us, *_ in results.values())
    table(
        "One partition by size (targets: CPU within 1.3 ×, and at most 50 KB of state a cell)",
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


def _measure(faps: int, towns: int) -> tuple[float, float, float, float]:
    town = PRESETS["busy"].but(faps=faps, hours=WARM_HOURS + TIMED_HOURS, learn_hours=WARM_HOURS, outages=0)
    decode_s = detect_s = reports = 0
    for seed in range(SEED, SEED + towns):
        run, pipeline, decoder, lines = simulate(town, seed), Pipeline(), ReportDecoder(), []
        for stretch in run:
            if len(stretch.reports) and stretch.reports.ts[0] < run.start + 3600 * WARM_HOURS:
                pipeline.push(stretch.reports)
            else:
                lines += report_lines(stretch.reports)
        for at in range(0, len(lines), BATCH):
            began = time.process_time()
            batch, _ = decoder.decode(lines[at : at + BATCH])
            decoded = time.process_time()
            pipeline.push(batch)
            decode_s, detect_s = decode_s + decoded - began, detect_s + time.process_time() - decoded
        reports += len(lines)
    state, cells = pipeline.snapshot(), len(pipeline.cells().names)
    sizes = sum(array.nbytes for array in state.values()), len(state_codec.dumps(state))
    return 1e6 * decode_s / reports, 1e6 * detect_s / reports, *(size / cells / 1000 for size in sizes)
