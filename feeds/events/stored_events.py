"""Alarms and notices that were kept as JSON Lines, from `detect` or from the alarms topic."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

import click
import msgspec

from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Event
from femtowatch.topics.times import MAX_SECONDS

_MAX_LINE_BYTES = 4 << 20
_Time = Annotated[float, msgspec.Meta(ge=0, lt=MAX_SECONDS)]


class _Evidence(msgspec.Struct, omit_defaults=True):
    since: _Time | None = None


class _Stored(msgspec.Struct, omit_defaults=True):
    """What availability needs of an event."""

    id: str
    ts: _Time
    event: str
    cell: str | None = None
    kind: str | None = None
    code: str | None = None
    source: str | None = None
    since: _Time | None = None
    raised_at: _Time | None = None
    last_heard: _Time | None = None
    evidence: _Evidence | None = None

    def __post_init__(self) -> None:
        if self.event in ("raised", "changed", "cleared") and not (self.cell and self.kind):
            raise ValueError("an alarm with no `cell` or `kind`")


def read(path: str, refuse: Callable[[tuple[Any, int, str]], object]) -> Iterator[Event]:
    """`-` is standard input. `refuse` gets the file, line and reason of each line that is no event."""
    with click.open_file(path, "rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
            if len(line) == _MAX_LINE_BYTES:
                raise InputError(f"{path}:{number}: a line of over {_MAX_LINE_BYTES >> 20} MB is no alarm")
            try:
                if text := line.decode("utf-8-sig").strip():
                    yield msgspec.to_builtins(msgspec.json.decode(text, type=_Stored))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                refuse((path, number, f"not an alarm or notice in JSON: {error}"))
