"""Reads small files whole."""

from collections import Counter
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from femtowatch.cli import cli
from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.topics.batch import ReportBatch
from tests.support.operator_towns import contents

T = 1767272400.0  # 2026-01-01T13:00:00Z


class Whole(NamedTuple):
    batch: ReportBatch
    observations: list
    refusals: list
    dropped: int
    skipped: Counter

    @property
    def reports(self):
        return contents(self.batch)

    @property
    def refused_lines(self):
        return [refusal.line for refusal in self.refusals]


def whole(*paths, **settings):
    chunks = list(files.read(paths, FeedSettings(**settings)))
    return Whole(
        ReportBatch.concatenate([chunk.reports for chunk in chunks]),
        [observation for chunk in chunks for observation in chunk.observations],
        [refusal for chunk in chunks for refusal in chunk.refusals],
        sum(sum(chunk.dropped.values()) for chunk in chunks),
        sum((Counter(chunk.skipped) for chunk in chunks), Counter()),
    )


def published(path, inventory, **settings):
    parts = files.Feed([path], FeedSettings(**settings)).messages(inventory, pytest.fail)
    return [message for part in parts for message in part]


def saved(folder, content, name="feed"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sample(count, start=T, step=1.0, cells=("38400-1", "38400-2", "38950-3")):
    """Reports that every format can hold."""
    return [
        {"ts": start + at * step, "ue": f"{at % 3 + 1}", "serving": cells[0]}
        | {"rsrp": {cell: -80 - n - at % 7 for n, cell in enumerate(cells[: 1 + at % len(cells)])}}
        for at in range(count)
    ]


def plain(reports):
    return [(report["ts"], report["serving"], report["rsrp"]) for report in reports]


def run(*arguments, **options):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **options)
