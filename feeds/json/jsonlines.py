"""JSON Lines: reports and sensors' messages, in one file or apart, in our own format or through mappings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from femtowatch.feeds.json.mapping import MappedDecoder
from femtowatch.feeds.json.scans import SensorDecoder
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.lines import Lines
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.messages import SensorMessage
from femtowatch.topics.observations import is_from_sensor
from femtowatch.topics.refusals import Refusal
from femtowatch.topics.repeated_hour import RepeatedHour

_DecodeSensors = Callable[[list[bytes]], tuple[list[SensorMessage], list[Refusal]]]


def pieces(blocks: Iterable[Lines], decoder: ReportDecoder, settings: FeedSettings) -> Iterator[Piece]:
    sensors = SensorDecoder(settings, decoder.parse_time)
    mixed = False
    decode_sensors = partial(sensors.decode, hour=RepeatedHour(decoder.repeated_hour.expected))
    for block in blocks:
        lines: Sequence[bytes] = block
        numbers: Sequence[int] = range(block.first, block.first + len(block))
        if not block.sizes.all():
            numbers = list(compress(numbers, lines))
            lines = list(filter(None, lines))
        if not lines:
            continue
        if isinstance(decoder, MappedDecoder):
            piece, reasons = _foreign(lines, decoder, decode_sensors)
        else:
            piece, reasons = _ours(lines, decoder, decode_sensors, mixed or is_from_sensor(lines[0]))
        mixed = bool(piece.observations)
        refused = [(numbers[row], reason) for row, reason in sorted(reasons.items()) if lines[row].strip()]
        yield replace(piece, refused=refused)


def _ours(
    lines: Sequence[bytes], decoder: ReportDecoder, decode_sensors: _DecodeSensors, mixed: bool
) -> tuple[Piece, dict[int, str]]:
    """Sorting lines by kind costs a pass, so it is done only where sensors' messages are expected."""
    is_report = ~np.fromiter(map(is_from_sensor, lines), np.bool_) if mixed else np.ones(len(lines), np.bool_)
    rows = np.flatnonzero(is_report)
    reports, refusals = decoder.decode([lines[row] for row in rows.tolist()] if mixed else lines)
    if len(reports) == len(lines):
        return Piece(reports, lines=lines), {}
    reasons = {int(rows[refusal.index]): refusal.reason for refusal in refusals}
    is_report[list(reasons)] = False
    observations, reasons = _sensed(lines, np.flatnonzero(~is_report).tolist(), reasons, decode_sensors)
    observed = np.delete(~is_report, list(reasons)) if observations else None
    return Piece(reports, observations, observed, lines=list(compress(lines, is_report.tolist()))), reasons


def _foreign(
    lines: Sequence[bytes], decoder: MappedDecoder, decode_sensors: _DecodeSensors
) -> tuple[Piece, dict[int, str]]:
    """A message may hold many reports, so the two kinds are put in one order by their times."""
    piece, refusals = decoder.piece(lines)
    reasons = {refusal.index: refusal.reason for refusal in refusals}
    observations, reasons = _sensed(lines, list(reasons), reasons, decode_sensors)
    if not observations:
        return piece, reasons
    times = piece.reports.ts, np.array([each.ts for each in observations])
    order = np.argsort(np.concatenate([np.maximum.accumulate(ts) for ts in times]), kind="stable")
    return replace(piece, observations=observations, observed=order >= len(piece.reports)), reasons


def _sensed(
    lines: Sequence[bytes], rows: list[int], reasons: dict[int, str], decode: _DecodeSensors
) -> tuple[list[SensorMessage], dict[int, str]]:
    """The sensors' messages among the `rows` that are no reports, and why each of the others is refused."""
    observations, refusals = decode([lines[row] for row in rows])
    refused = ((rows[refusal.index], refusal.reason) for refusal in refusals)
    return observations, {row: reason if is_from_sensor(lines[row]) else reasons[row] for row, reason in refused}
