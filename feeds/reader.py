"""Reads files one by one, judges what they hold, and counts what is left out."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from femtowatch.feeds import formats
from femtowatch.feeds.formats import Opened
from femtowatch.feeds.json.mapping import plain_decoder
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Damaged, Source, Stream, Unreadable
from femtowatch.feeds.storage.text import UTF_8, Recoder, check_encoding
from femtowatch.feeds.tables.header import check_columns
from femtowatch.feeds.units import UnitCheck, UnitInDoubt
from femtowatch.feeds.xml import mro
from femtowatch.topics.errors import InputError
from femtowatch.topics.pseudonyms import UNSTORED_KEY
from femtowatch.topics.refusals import BadFeedGuard
from femtowatch.topics.repeated_hour import RepeatedHour

NO_MEASUREMENT = "no measurement"
NO_CELL_ID = "level with no cell id"
NO_REPORT = "file with no report"

_LEAST_JUDGED_ROWS = 100


class FileRefusal(NamedTuple):
    file: str
    line: int  # 0 for the file as a whole
    reason: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


class Reader:
    """A file that cannot be used, or not to its end, is a refusal.

    Unless `lenient`, a unit in doubt raises InputError. So does any fault but damage in a file that `is_alone`.
    """

    def __init__(
        self, settings: FeedSettings, key: bytes = UNSTORED_KEY, lenient: bool = True, is_alone: bool = False
    ) -> None:
        check_columns(settings.columns)
        check_encoding(settings.encoding)
        self._settings = settings
        self.lenient = lenient
        self.is_alone = is_alone
        self._decoder = plain_decoder(settings, key)
        self.mro_decoder = plain_decoder(FeedSettings(unit=mro.UNIT, zone=settings.zone), key)
        self.mro_decoder.skipped = self.skipped = self._decoder.skipped
        self.rows = 0
        self.bytes_read: dict[str, int] = {}  # by file
        self.refusals: list[FileRefusal] = []
        self.unusable: list[FileRefusal] = []  # the files that were refused, whole or from some line on
        self.formats: Counter[str] = Counter()  # how many files of each have been read

    def dropped(self) -> Counter[str]:
        """Levels so far, by reason."""
        one = self._decoder
        other = self.mro_decoder
        return Counter({NO_MEASUREMENT: one.unmeasured + other.unmeasured, NO_CELL_ID: one.unnamed + other.unnamed})

    def new_refusals(self) -> list[FileRefusal]:
        refusals = self.refusals
        self.refusals = []
        return refusals

    def open(self, source: Source, start: float, block_bytes: int) -> Opened:
        """`start` is needed if the file begins in an hour's second pass."""
        blocks = self._blocks(source, block_bytes)
        recoder = Recoder(self._settings.encoding)
        try:
            name, pieces, layout = formats.opened(
                blocks, source.name, recoder, self._settings, self._decoder, self.mro_decoder
            )
        except Unreadable as error:
            self._give_up(source, error)
            return Opened("", iter(()))
        return Opened(name, self._checked(source, name, pieces, recoder, RepeatedHour(start)), layout)

    def _blocks(self, source: Source, size: int) -> Iterator[bytes]:
        stream = Stream(source)
        for block in stream.blocks(size):
            self.bytes_read[source.name] = min(stream.stored_bytes, source.size)
            yield block

    def _checked(
        self, source: Source, name: str, pieces: Iterator[Piece], recoder: Recoder, repeated_hour: RepeatedHour
    ) -> Iterator[Piece]:
        is_json = name.endswith("JSON Lines")
        guard = BadFeedGuard(may_be_foreign=is_json)
        check = UnitCheck(self._decoder, self._settings.unit, source.name)
        rows = 0
        try:
            while True:
                # Files are read in turns by the same decoders, and a local time must continue its own file.
                self._decoder.repeated_hour = self.mro_decoder.repeated_hour = repeated_hour
                check.begin()
                piece = next(pieces, None)
                check.end(last=piece is None)
                if piece is None:
                    break
                if is_json and _runs_backwards(piece.times):
                    raise Unreadable("its times run backwards: sort each file by time")
                guard.note(len(piece), [f"line {line}: {why}" for line, why in piece.refused])
                self.refusals += [FileRefusal(source.name, *refusal) for refusal in piece.refused]
                self.rows += len(piece)
                rows += len(piece)
                if piece or piece.refused:
                    yield piece
            guard.finish()
            if not rows:
                self.skipped[NO_REPORT] += 1
        except mro.NotPeriodic as kind:
            name = str(kind)
            self.skipped[name] += 1
        except InputError as error:
            self._give_up(source, error)
        # The encoding may show only as the file is read.
        encoding = recoder.encoding or UTF_8
        self.formats[name if encoding.startswith(UTF_8) else f"{name}, read as {encoding}"] += 1

    def _give_up(self, source: Source, error: InputError) -> None:
        if isinstance(error, UnitInDoubt) and not self.lenient:
            raise error
        refusal = FileRefusal(source.name, getattr(error, "line", 0), str(error))
        if self.is_alone and not (self.lenient or isinstance(error, Damaged)):
            raise InputError(str(refusal)) from None
        self.refusals.append(refusal)
        self.unusable.append(refusal)


def _runs_backwards(times: np.ndarray) -> bool:
    """The watermark would take such rows for late ones. Even at random, only half are before the one above."""
    return len(times) > _LEAST_JUDGED_ROWS and (np.diff(times) < 0).mean() > 0.75
