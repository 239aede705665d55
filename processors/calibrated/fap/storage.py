"""The first stage's arrays: makes them, grows them, and keeps them bounded. No kernel allocates."""

from typing import Any, get_args, get_type_hints

import numpy as np

from femtowatch.processors.calibrated.calibrate.probability import RELIABILITY_BINS, ReliabilityBin
from femtowatch.processors.calibrated.fap.state import Cells, Partition
from femtowatch.processors.calibrated.faults.not_serving import REFUSAL_BINS, RefusalBin
from femtowatch.processors.calibrated.faults.power_cut import NO_UMBRELLA
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict import benchmark, network
from femtowatch.processors.calibrated.predict.benchmark import BLOCK_ROWS, EMPTY, Allowance, Benchmark, Row, Table
from femtowatch.processors.calibrated.predict.feed import start_feed
from femtowatch.processors.calibrated.predict.phones import Phone, PhoneTable, fill_slots
from femtowatch.processors.calibrated.predict.report import CELL_NUMBERS
from femtowatch.processors.calibrated.predict.tracks import TRACKS, Track
from femtowatch.processors.kernels.index import Index, free_stack, grown
from femtowatch.processors.kernels.records import NEVER, Fields, blank, restored, scratch, shift_times
from femtowatch.processors.state.protocol import State


def _records(arrays: type) -> dict[str, type[Fields]]:
    return {name: get_args(hint)[0] for name, hint in get_type_hints(arrays).items()}


_BY_CELL = _records(Cells) | {"tables": Table}
_SCRATCH = ("parameters", "report", "layers", "search", "triggers")
# Each stored array's record, and its shape at the start.
_STORED: dict[str, tuple[type[Fields], tuple[int, ...]]] = {
    **{name: (record, (1,)) for name, record in _records(Partition).items() if name not in _SCRATCH},
    "allowance": (Allowance, (1,)),
    "reliability": (ReliabilityBin, (RELIABILITY_BINS,)),
    "refusals": (RefusalBin, (REFUSAL_BINS,)),
    "blocks": (Row, (0, BLOCK_ROWS)),
    "phones": (Phone, (0,)),
    "tracks": (Track, (0, TRACKS)),
    **{name: (record, (0,)) for name, record in _BY_CELL.items()},
}
_CROWDED = 0.7  # of the phones' records in use, so that making room is rare


class Storage:
    def __init__(self, p: Parameters) -> None:
        self._p = p
        self.index = Index()
        self.arrays: dict[str, Any] = {name: blank(record, *shape) for name, (record, shape) in _STORED.items()}
        self.arrays["free_blocks"] = np.zeros(1, np.int32)
        self.arrays["allowance"]["blocks"] = p.spare_blocks
        start_feed(p, self.arrays["feed"])
        for name, weights in network.prior().items():
            self.arrays["network"][name] = weights
        self.unstored = {name: scratch(_records(Partition)[name]) for name in _SCRATCH} | {"parameters": p.as_array()}
        self._index_blocks()
        self._index_phones()

    def for_kernels(self) -> tuple[Partition, Cells, Benchmark, PhoneTable]:
        """The arrays, good until one of them grows."""
        held = self.arrays | self.unstored
        return (
            Partition._make([held[name] for name in Partition._fields]),
            Cells._make([held[name] for name in Cells._fields]),
            Benchmark(held["tables"], held["blocks"], self._sketches, held["free_blocks"], held["allowance"]),
            PhoneTable(held["phones"], held["tracks"], self._slots, self._free_phones),
        )

    def snapshot(self) -> State:
        return self.arrays | self.index.snapshot()

    def restore(self, state: State) -> None:
        self.arrays = {name: restored(state[name], record) for name, (record, _) in _STORED.items()}
        self.arrays["free_blocks"] = state["free_blocks"]
        self.index.restore(state)
        self._index_blocks()
        self._index_phones()

    def shift_times(self, by_s: float) -> None:
        for name, (record, _) in _STORED.items():
            shift_times(self.arrays[name], record, by_s)
        rows = self.arrays["blocks"]
        rows["second"] = np.clip(rows["second"].astype(np.int64) + round(by_s), 0, 0xFFFFFFFF) * (rows["phone"] != 0)

    def grow_cells(self, capacity: int) -> None:
        for name, record in _BY_CELL.items():
            self.arrays[name] = grown(self.arrays[name], capacity, record.new)
        self.index.resize(capacity)

    def forget_cells(self, numbers: np.ndarray) -> None:
        """Take the cells out of every table and track, and free their numbers."""
        is_gone = np.zeros(CELL_NUMBERS, bool)
        is_gone[numbers] = True
        blocks = self.arrays["blocks"]
        tables = self.arrays["tables"][numbers]
        freed = tables["block"][np.arange(benchmark.TABLE_BLOCKS) < tables["blocks"][:, None]]
        blocks[freed] = Row.new
        blocks["cell"][is_gone[blocks["cell"]]] = EMPTY
        self._index_blocks()
        self._release_blocks(freed)
        self.arrays["allowance"]["blocks"] += len(freed) - self._p.blocks_per_cell * len(numbers)
        self._drop_tracks(is_gone[self.arrays["tracks"]["cell"]])
        umbrellas = self.arrays["cover"]["umbrella"]
        umbrellas[is_gone[umbrellas]] = NO_UMBRELLA
        for name, record in _BY_CELL.items():
            self.arrays[name][numbers] = record.new
        self.index.resize(len(self.index.names), numbers.tolist())

    def forget_levels(self, number: int, now: float) -> None:
        """After a change of power or a move, no level holds. The next sighting withdraws a suspicion of `degraded`."""
        status = self.arrays["status"][number]
        status["fault_from"] = NEVER
        status["fault_until"] = now
        status["degraded_cusum"] = status["silence_nats"] = status["sightings"] = 0
        self.arrays["service"][number]["served"] = 0
        self._drop_tracks(self.arrays["tracks"]["cell"] == number)

    def make_room_for_report(self, now: float) -> None:
        """A report may need a block in each of two tables, and a phone's record."""
        if self.arrays["free_blocks"][0] < 2:
            self._grow_blocks()
        if self._free_phones[0] == 0:
            self._make_room_for_phones(now)

    def _drop_tracks(self, which: np.ndarray) -> None:
        tracks = self.arrays["tracks"]
        tracks["hits"][which] = tracks["place_hits"][which] = tracks["has_estimate"][which] = 0

    def _grow_blocks(self) -> None:
        before = len(self.arrays["blocks"])
        after = before + max(before // 8, 64)
        self.arrays["blocks"] = grown(self.arrays["blocks"], after, Row.new)
        self.arrays["free_blocks"] = grown(self.arrays["free_blocks"], 1 + after)
        self._sketches: np.ndarray = grown(self._sketches, after)
        self._release_blocks(np.arange(before, after)[::-1])

    def _release_blocks(self, numbers: np.ndarray) -> None:
        stack = self.arrays["free_blocks"]
        stack[1 + stack[0] : 1 + stack[0] + len(numbers)] = numbers
        stack[0] += len(numbers)

    def _make_room_for_phones(self, now: float) -> None:
        """Forget the phones that have gone; then grow, or at the limit forget the quieter half."""
        p = self._p
        phones = self.arrays["phones"]
        idle_s = now - phones["ts"]
        period_s = np.maximum(phones["interval_s"], self.arrays["feed"]["period_s"])
        phones["in_use"] = idle_s < np.maximum(p.phone_memory_s / 2, p.longest_gap_periods * period_s)
        if phones["in_use"].sum() >= _CROWDED * len(phones):
            if len(phones) < min(max(p.least_phones, p.phones_per_cell * len(self.index)), p.most_phones):
                for name in ("phones", "tracks"):
                    self.arrays[name] = grown(self.arrays[name], max(len(phones) * 3 // 2, 128))
            else:
                # Ids that came once, as in a flood, go before phones with a past.
                expendable = np.lexsort((-idle_s, phones["reports"] > 1))
                phones["in_use"][expendable[: len(expendable) // 2]] = False
        self._index_phones()

    def _index_phones(self) -> None:
        phones = self.arrays["phones"]
        self._free_phones = free_stack(~phones["in_use"])
        self._slots = np.full(2 << len(phones).bit_length(), -1, np.int32)
        fill_slots(self._slots, phones)

    def _index_blocks(self) -> None:
        self._sketches = np.zeros(len(self.arrays["blocks"]), benchmark.Sketch.dtype)
        benchmark.build_sketches(self.arrays["blocks"], self._sketches)
