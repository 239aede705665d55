"""The `refused` feed problems of a watched folder."""

import os

from femtowatch.processors.notices.feed_problems import OpenProblems

MAX_NAMED = 20
LASTS_S = 3600.0


class RefusedFiles:
    """A file's problem ends when it is completed, replaced or removed, or else after an hour."""

    def __init__(self) -> None:
        self.problems = OpenProblems()

    def is_told(self, name: str) -> bool:
        return self.problems.is_open("refused", _text(name))

    def update(self, files: dict[str, str], folders: dict[str, str], ts: float) -> None:
        """Take the files that are refused now, and the folders that cannot be listed, each with the reason."""
        summaries = {
            _text(name): f"It cannot be read: {why}. Check its mount and its permissions."
            for name, why in folders.items()
        } | {
            _text(name): f"The file was refused: {_text(why)}. Deliver it again; other files are not affected."
            for name, why in files.items()
        }
        # Those that have a notice keep it.
        named = sorted(summaries, key=lambda name: not self.problems.is_open("refused", name))[:MAX_NAMED]
        has_more = len(summaries) > len(named)
        self.problems.end_others("refused", [*named, None] if has_more else [*named], ts)
        for name in named:
            self.problems.begin("refused", name, ts, summaries[name])
        if has_more:
            self.problems.begin("refused", None, ts, f"Over {MAX_NAMED} files were refused. The log names them.")


def _text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
