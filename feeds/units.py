"""Notices a feed whose RSRP is not in the unit that the settings say."""

from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError

_ENOUGH_LEVELS = 200


class UnitCheck:
    """Judges the levels that a decoder meets between each `begin` and `end`."""

    def __init__(self, decoder: ReportDecoder, unit: str | None, where: str = "the feed") -> None:
        self._decoder, self._unit, self._where = decoder, unit, where
        self._levels = self._suspect = 0

    def begin(self) -> None:
        self._count(-1)

    def end(self, last: bool = False) -> None:
        self._count(+1)
        if self._unit == "dbm" or 2 * self._suspect <= self._levels or (self._levels < _ENOUGH_LEVELS and not last):
            return
        if self._unit:
            if self._suspect == self._levels:
                raise InputError(
                    f"{self._where}: no RSRP value is an {self._unit}. Are they dBm? Then leave --unit out"
                )
            return
        raise InputError(
            f"{self._where}: most RSRP values lie in 0 to 127. Are they indices? "
            "Then say --unit lte-index or --unit nr-index; otherwise --unit dbm"
        )

    def _count(self, sign: int) -> None:
        self._levels += sign * self._decoder.levels
        self._suspect += sign * (self._decoder.unmeasured if self._unit else self._decoder.index_like)
