"""Why a message was not taken, and when to stop taking any."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from femtowatch.topics.errors import InputError

RefusalCode = Literal["empty", "too_large", "malformed", "wrong_type", "bad_time", "bad_id"]
REFUSAL_CODES: tuple[RefusalCode, ...] = get_args(RefusalCode)
_FOREIGN = ". If they are in a format of their own, give --preset, or a [mapping] in --config"


class Refusal(NamedTuple):
    """It never quotes the message, which may hold a phone's id."""

    index: int  # type: ignore[assignment]
    code: RefusalCode
    reason: str


class BadFeedGuard:
    """Stops a feed that is nearly all bad, so that a wrong topic or a broken producer is not drained unseen."""

    # A burst of some thousand bad messages in a feed that has been good costs only those messages.
    _FIRST_WINDOW = 1_000
    _WINDOW = 20_000
    _WORST_SHARE = 0.95

    def __init__(self, may_be_foreign: bool = True) -> None:
        self._advice = _FOREIGN if may_be_foreign else ""
        self._good = self._bad = 0
        self._window = self._FIRST_WINDOW
        self._reason = ""

    def note(self, good: int, reasons: Sequence[str]) -> None:
        """Count `good` messages, and a refused one for each of `reasons`."""
        self._good += good
        self._bad += len(reasons)
        self._reason = reasons[-1] if reasons else self._reason
        if self._good + self._bad >= self._window:
            self._judge()
            self._good = self._bad = 0
            self._window = self._WINDOW

    def finish(self) -> None:
        """Judge a feed that ended before its first window was full."""
        if self._window == self._FIRST_WINDOW:
            self._judge()

    def _judge(self) -> None:
        total = self._good + self._bad
        if self._bad > self._WORST_SHARE * total:
            raise InputError(
                f"the feed is nearly all bad: {self._bad:,} of {total:,} messages refused ({self._reason})"
                + self._advice
            )
