"""Finds the files that begin in the second pass through the hour that repeats when clocks go back.

Such a file looks like one of the first pass. It is told by a file before it, in order of name, that already holds the
same stretch from one of its serving cells or sensors.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, tzinfo
from statistics import median

from femtowatch.feeds.piece import Piece
from femtowatch.topics import times
from femtowatch.topics.repeated_hour import sources_of

_LONGEST_FILE_S = 86_400
_OVERLAP_S = 120.0  # one file may begin this long before the last one ends, through late reports


def starts(first_starts: Sequence[float], zone: tzinfo, read: Callable[[int], Iterable[Piece]]) -> dict[int, float]:
    """By file number, the true start of each file that begins in a second pass.

    `first_starts` are the files' starts if each begins in the first pass, and `read(number)` reads one so.
    """
    doubtful = {start: repeat_s for start in first_starts if (repeat_s := _repeat_s(start, zone))}
    found = {}
    reached: dict[str, float] = defaultdict(float)  # how far each source has come in the first pass
    for number, start in sorted(enumerate(first_starts), key=lambda file: file[1] in doubtful):
        if start not in doubtful and not any(0 < other - start < _LONGEST_FILE_S for other in doubtful):
            continue
        held = [(source, ts) for piece in read(number) for source, ts in _rows(piece) if _repeat_s(ts, zone)]
        if not held:
            continue
        early = min(median(ts for _, ts in held), start + _OVERLAP_S)
        repeat_s = doubtful.get(start, 0.0)
        # Another year's change is no rival.
        if any(0 <= reached[source] - early < repeat_s for source, _ in held):
            found[number] = start + repeat_s
        else:
            for source, ts in held:
                reached[source] = max(reached[source], ts)
    return found


def _repeat_s(ts: float, zone: tzinfo) -> float:
    """How much later the local time of `ts` comes again; 0 if it does not."""
    local = datetime.fromtimestamp(ts, zone)
    return 0.0 if local.fold else getattr(times.from_local(local.replace(tzinfo=None), zone), "repeat_s", 0.0)


def _rows(piece: Piece) -> Iterable[tuple[str, float]]:
    batch = piece.reports
    yield from zip(sources_of(batch.names, batch.serving, batch.eci), batch.ts.tolist(), strict=True)
    yield from ((observation.sensor, observation.ts) for observation in piece.observations)
