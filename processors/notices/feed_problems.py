"""Notices that something is wrong with the data, and not with a cell."""

from collections.abc import Collection
from typing import Literal

import xxhash

from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.messages import Event

Code = Literal[
    "clock", "silent_source", "neighbour_lists", "levels", "phone_ids", "renamed", "moved", "refused", "capacity"
]


def notice_id(code: str, source: str | None, since: float) -> str:
    """The same again on a replay."""
    return xxhash.xxh3_64_hexdigest(f"{source or ''}\n{code}\n{since:.3f}".encode())


def began(code: Code, source: str | None, ts: float, summary: str) -> Event:
    """`source` is the site, sensor or input that is at fault, if one is. `summary` says what to do about it."""
    named = {"source": source} if source else {}
    about = {"code": code, **named, "summary": summary}
    return {"id": notice_id(code, source, ts), "ts": ts, "event": "feed_problem"} | about


def ended(problem: Event, ts: float) -> Event:
    return {"since": problem["ts"]} | problem | {"ts": max(ts, problem["ts"]), "event": "feed_problem_over"}


class OpenProblems:
    """One stage's problems: at most one is open for a code and source."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str | None], Event] = {}
        self._news: list[Event] = []

    def open(self) -> list[Event]:
        return list(self._open.values())

    def is_open(self, code: Code, source: str | None) -> bool:
        return (code, source) in self._open

    def begin(self, code: Code, source: str | None, ts: float, summary: str, since: float | None = None) -> None:
        """`since` is when the problem began, if that is known to be before it is told."""
        if (code, source) not in self._open:
            problem = self._open[code, source] = began(code, source, round(ts, 3), summary)
            if since:
                problem["since"] = since
            self._news.append(problem)

    def end(self, code: Code, source: str | None, ts: float) -> None:
        if problem := self._open.pop((code, source), None):
            self._news.append(ended(problem, round(ts, 3)))

    def end_others(self, code: Code, lasting: Collection[str | None], ts: float) -> None:
        for source in [source for of, source in self._open if of == code and source not in lasting]:
            self.end(code, source, ts)

    def news(self) -> list[Event]:
        """The notices since the last call."""
        news = self._news
        self._news = []
        return news

    def snapshot(self) -> State:
        return {"problems": pack(self.open())}

    def restore(self, state: State) -> None:
        self._open = {(problem["code"], problem.get("source")): problem for problem in unpack(state["problems"])}
