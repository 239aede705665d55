"""Notices a feed whose RSRP is not in the unit that the settings say."""

from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError

_ENOUGH_LEVELS = 200


class UnitInDoubt(InputError):
    """It stops a whole run, since the unit is a setting of all the files."""


class UnitCheck:
    """Judges the levels that a decoder meets between each `begin` and `end`."""

    def __init__(self, decoder: ReportDecoder, unit: str | None, where: str = "the feed") -> None:
        self._decoder = decoder
        self._unit = unit
        self._where = where
        self._levels = self._unmeasured = self._index_like = 0

    def begin(self) -> None:
        self._count(-1)

    def end(self, last: bool = False) -> None:
        """Raises UnitInDoubt with a question for the user."""
        self._count(+1)
        enough = self._levels >= _ENOUGH_LEVELS
        if self._unit == "dbm" or not self._levels or not (enough or last):
            return
        if not self._unit and 2 * self._index_like > self._levels:
            raise UnitInDoubt(
                f"{self._where}: most RSRP values lie in 0 to 127. Are they indices? "
                "Then say --unit lte-index or --unit nr-index; otherwise --unit dbm"
            )
        if self._unmeasured == self._levels and self._unit:
            raise UnitInDoubt(f"{self._where}: no RSRP value is an {self._unit}. Are they dBm? Then leave --unit out")
        if self._unmeasured == self._levels and enough:
            raise UnitInDoubt(
                f"{self._where}: none of the first {self._levels:,} RSRP values is a number from -156 to -31. "
                "To go on all the same, say --unit dbm"
            )

    def _count(self, sign: int) -> None:
        self._levels += sign * self._decoder.levels
        self._unmeasured += sign * self._decoder.unmeasured
        self._index_like += sign * self._decoder.index_like
