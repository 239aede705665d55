"""One run of `femtowatch simulate`."""

import csv
import heapq
import itertools
import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from femtowatch.commands import output, towns
from femtowatch.feeds.outgoing import sensor_key
from femtowatch.simulator.json_lines import report_lines, report_text
from femtowatch.simulator.papers.cod import world
from femtowatch.simulator.town.live import in_real_time
from femtowatch.simulator.town.settings import PAPER
from femtowatch.simulator.truth import Fault, Stretch, Truth
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory

REPORTS, OBSERVATIONS, CELLS, TRUTH = FILES = ("reports.jsonl", "observations.jsonl", "cells.csv", "truth.json")
_CELL_COLUMNS = ("cell", "area", "x_m", "y_m", "lat", "lon")
_ENCODER = msgspec.json.Encoder()


class Run:
    def __init__(self, preset: str, changed: dict[str, Any], seed: int, live: bool, folder: Path | None) -> None:
        self._preset = preset
        self._live = live
        self._folder = folder
        self._scenario = towns.open_town(preset, changed, seed, live)
        self._label = " ".join([preset, f"seed={seed}", *(f"{name}={value:g}" for name, value in changed.items())])
        self._reports = self._observations = 0
        if folder:
            _clear(folder)
            self._write_truth()
            self._write_cells(folder / CELLS)
        towns.stop_on_sigterm()

    def write(self, folder: Path) -> None:
        with ExitStack() as stack:
            reports = stack.enter_context((folder / REPORTS).open("wb"))
            observations = None
            for stretch in stack.enter_context(closing(self._stretches())):
                reports.write(report_text(stretch.reports))
                reports.flush()
                if stretch.observations:
                    observations = observations or stack.enter_context((folder / OBSERVATIONS).open("wb"))
                    observations.write(_ENCODER.encode_lines(stretch.observations))
                    observations.flush()

    def print(self) -> None:
        with closing(self._stretches()) as stretches:
            for stretch in stretches:
                sys.stdout.buffer.write(_merged_text(stretch) if stretch.observations else report_text(stretch.reports))
                sys.stdout.buffer.flush()

    def publish(self, kafka: KafkaSettings) -> None:
        from femtowatch.streams.kafka.publish import inventory_messages, publish

        inventory = self._scenario.inventory
        keys = {cell: (info.area or cell).encode() for cell, info in inventory.cells.items()}
        with closing(self._stretches()) as stretches:
            feed = (_messages(stretch, keys, inventory) for stretch in stretches)
            publish(kafka, itertools.chain([inventory_messages(inventory)], feed))

    def _stretches(self) -> Generator[Stretch, None, None]:
        """The feed. However it ends, the truth of what was given is written."""
        try:
            with output.progress("Simulating") as show:
                for stretch in in_real_time(self._scenario, self._struck) if self._live else self._scenario:
                    if self._preset == PAPER:
                        stretch = replace(stretch, reports=world.cut(stretch.reports))
                    yield stretch
                    self._reports += len(stretch.reports)
                    self._observations += len(stretch.observations)
                    show(getattr(self._scenario, "progress", None), f"{self._reports:,} reports")
        finally:
            self._write_truth()
        cells = len(self._scenario.inventory.cells)
        faults = len(self._scenario.faults)
        observations = f" and {self._observations:,} observations" if self._observations else ""
        output.note(f"Simulated {self._reports:,} reports{observations} of {cells:,} cells, with {faults:,} faults.")

    def _struck(self, fault: Fault) -> None:
        towns.announce(fault)
        self._write_truth()

    def _write_truth(self) -> None:
        if self._folder:
            msgspec.structs.replace(self._scenario.truth(), simulated=self._label).write(self._folder / TRUTH)

    def _write_cells(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(_CELL_COLUMNS)
            writer.writerows(map(attrgetter(*_CELL_COLUMNS), self._scenario.inventory.cells.values()))


def _clear(folder: Path) -> None:
    """Make the folder, or remove an earlier simulation from it. Files of the same names may be someone's data."""
    folder.mkdir(parents=True, exist_ok=True)
    present = [folder / name for name in FILES if (folder / name).exists()]
    if present and not (folder / TRUTH in present and Truth.read(folder / TRUTH).simulated):
        raise InputError(f"{present[0]} exists, and `simulate` did not write it: choose another folder")
    for path in present:
        path.unlink()


def _merged_text(stretch: Stretch) -> bytes:
    reports = zip(np.maximum.accumulate(stretch.reports.ts).tolist(), report_lines(stretch.reports), strict=True)
    observations = ((observation.ts, _ENCODER.encode(observation)) for observation in stretch.observations)
    return b"\n".join([*(line for _, line in heapq.merge(reports, observations, key=itemgetter(0))), b""])


def _messages(stretch: Stretch, keys: dict[str, bytes], inventory: Inventory) -> list[tuple[float, str, bytes, bytes]]:
    batch = stretch.reports
    report_keys = np.array([keys[name] for name in batch.names], object)[batch.serving].tolist()
    topic = itertools.repeat(catalog.REPORTS.suffix)
    return [
        *zip(batch.ts.tolist(), topic, report_keys, report_lines(batch), strict=False),
        *(
            (each.ts, catalog.OBSERVATIONS.suffix, sensor_key(each, inventory), _ENCODER.encode(each))
            for each in stretch.observations
        ),
    ]
