"""The `refused` feed problems of a watched folder."""

import os

from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.streams.watch.folder import Folder

MAX_NAMED = 20
LASTS_S = 3600.0


def update(problems: OpenProblems, folder: Folder, now: float, ts: float) -> None:
    """A file's problem ends when it is completed, replaced or removed, or else after an hour."""

    def is_told(name: str) -> bool:
        return problems.is_open("refused", _text(name))

    summaries = {
        name: f"It cannot be read: {why}. Check its mount and its permissions." for name, why in folder.unlisted.items()
    } | {
        name: f"The file was refused: {at.fault}. Deliver it again; other files are not affected."
        for name, at in folder.arrivals.items()
        # After a change or a restart, a file keeps its problem until it has been tried again.
        if (is_told(name) if at.done_at is None else at.fault and now < at.done_at + LASTS_S)
    }
    # Those that have a notice keep it.
    named = sorted(summaries, key=is_told, reverse=True)[:MAX_NAMED]
    told: dict[str | None, str] = {_text(name): _text(summaries[name]) for name in named}
    if len(summaries) > MAX_NAMED:
        told[None] = f"Over {MAX_NAMED} files were refused. The log names them."
    problems.end_others("refused", told, ts)
    for source, summary in told.items():
        problems.begin("refused", source, ts, summary)


def _text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
