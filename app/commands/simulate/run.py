"""One run of `femtowatch simulate`."""

import itertools
import sys
from collections.abc import Generator, Iterable
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from femtowatch.commands import output, towns
from femtowatch.commands.feed.reading import Tally
from femtowatch.commands.service import stop_on_sigterm
from femtowatch.feeds.outgoing import Message, messages
from femtowatch.feeds.piece import Piece
from femtowatch.simulator.json_lines import report_lines, report_text
from femtowatch.simulator.town.live import in_real_time
from femtowatch.simulator.truth import Fault, Stretch, Truth
from femtowatch.spreadsheet import csv_text
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError

REPORTS, OBSERVATIONS, CELLS, TRUTH = FILES = ("reports.jsonl", "observations.jsonl", "cells.csv", "truth.json")
_CELL_COLUMNS = ("cell", "area", "x_m", "y_m", "lat", "lon")


class Run:
    def __init__(self, preset: str, changed: dict[str, Any], seed: int, live: bool, folder: Path | None) -> None:
        self._live = live
        self._folder = folder
        self._scenario = towns.open_town(preset, changed, seed, live)
        self._label = " ".join([preset, f"seed={seed}", *(f"{name}={value:g}" for name, value in changed.items())])
        if folder:
            _clear(folder)
            self._write_truth()
            rows = map(attrgetter(*_CELL_COLUMNS), self._scenario.inventory.cells.values())
            (folder / CELLS).write_bytes(csv_text(_CELL_COLUMNS, rows).encode())
        stop_on_sigterm()

    def write(self, stretches: Iterable[Stretch], folder: Path) -> None:
        for stretch in stretches:
            _append(folder / REPORTS, report_text(stretch.reports))
            if stretch.observations:
                _append(folder / OBSERVATIONS, msgspec.json.Encoder().encode_lines(stretch.observations))

    def print(self, stretches: Iterable[Stretch]) -> None:
        for stretch in stretches:
            if stretch.observations:
                text = b"".join(line + b"\n" for *_, line in self._messages(stretch))
            else:
                text = report_text(stretch.reports)
            sys.stdout.buffer.write(text)
            sys.stdout.buffer.flush()

    def publish(self, stretches: Iterable[Stretch], kafka: KafkaSettings) -> None:
        from femtowatch.streams.kafka.publish import inventory_messages, publish

        publish(kafka, itertools.chain([inventory_messages(self._scenario.inventory)], map(self._messages, stretches)))

    def _messages(self, stretch: Stretch) -> list[Message]:
        """Reports and observations, merged by time."""
        reports = stretch.reports
        places = np.maximum.accumulate(reports.ts).searchsorted([each.ts for each in stretch.observations], "right")
        observed = np.insert(np.zeros(len(reports), np.bool_), places, True)
        piece = Piece(reports, stretch.observations, observed, lines=report_lines(reports))
        return messages(piece, self._scenario.inventory)

    def stretches(self) -> Generator[Stretch, None, None]:
        """The feed. However it ends, the truth of what was given is written."""
        scenario = self._scenario
        tally = Tally()
        try:
            yield from tally.counting("Simulating", in_real_time(scenario, self._struck) if self._live else scenario)
        finally:
            self._write_truth()
        cells = len(scenario.inventory.cells)
        output.note(f"Simulated {tally} of {cells:,} cells, with {len(scenario.faults):,} faults.")

    def _struck(self, fault: Fault) -> None:
        towns.announce(fault)
        self._write_truth()

    def _write_truth(self) -> None:
        if self._folder:
            msgspec.structs.replace(self._scenario.truth(), simulated=self._label).write(self._folder / TRUTH)


def _append(path: Path, text: bytes) -> None:
    with path.open("ab") as file:
        file.write(text)


def _clear(folder: Path) -> None:
    """Make the folder, or remove an earlier simulation from it. Files of the same names may be someone's data."""
    folder.mkdir(parents=True, exist_ok=True)
    present = [folder / name for name in FILES if (folder / name).exists()]
    if present and not (folder / TRUTH in present and Truth.read(folder / TRUTH).simulated):
        raise InputError(f"{present[0]} exists, and `simulate` did not write it: choose another folder")
    for path in present:
        path.unlink()
