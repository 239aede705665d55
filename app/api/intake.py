"""What the Python API is given, as reports and sensors' messages: dicts, JSON, frames and paths."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from numbers import Real
from typing import Any

import msgspec
import numpy as np
import orjson

from femtowatch.feeds.json import mapping
from femtowatch.feeds.json.scans import as_scans
from femtowatch.feeds.order.sorting import in_order
from femtowatch.feeds.piece import Piece
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.tables import frames
from femtowatch.feeds.tables.header import check_columns
from femtowatch.feeds.units import UnitCheck
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import SensorMessage
from femtowatch.topics.observations import is_from_sensor
from femtowatch.topics.refusals import Refusal

_NO_JSON = b"<no JSON>"
_ONE_MESSAGE = (dict, bytes, str, msgspec.Struct, Mapping)
_IDS = ("serving", "ue", "area", "sensor", "band")
_BY_ID = ("rsrp", "gains")


class Intake:
    """The decoders of one `Detector`. `refuse` may raise."""

    def __init__(self, settings: FeedSettings, key: bytes, refuse: Callable[[Refusal, str], object]) -> None:
        check_columns(settings.columns)
        self._settings = settings
        self._refuse = refuse
        self._reports = mapping.StreamDecoder(settings, key)
        self._sensed = mapping.ObservationDecoder(settings)
        self._tables = mapping.plain_decoder(settings, key)

    def reports(self, messages: Any) -> tuple[ReportBatch, list[SensorMessage]]:
        """With any scans and observations that are among them."""
        payloads = self._payloads(messages)
        batch, refusals = self._reports.decode(payloads)
        if not refusals:
            return batch, []
        places = [refusal.index for refusal in refusals if is_from_sensor(payloads[refusal.index])]
        sensed, refused = self._sensed([payloads[at] for at in places])
        taken = set(places)
        refusals = [refusal for refusal in refusals if refusal.index not in taken]
        self._tell(sorted(refusals + [refusal._replace(index=places[refusal.index]) for refusal in refused]), payloads)
        return batch, sensed

    def observations(self, messages: Any) -> list[SensorMessage]:
        sensed, refusals = self._sensed(payloads := self._payloads(messages))
        self._tell(refusals, payloads)
        return sensed

    def frame(self, data: Any) -> Iterable[Piece]:
        """In order of time. Every row has been checked before the first piece is given."""
        check = UnitCheck(self._tables, self._settings.unit, "the frame")
        check.begin()
        try:
            layout, pieces = frames.frame(data, self._tables, self._settings)
            read = []
            for piece in pieces:
                for row, reason in sorted(piece.refused):
                    self._refuse(Refusal(row, "wrong_type", reason), "row")
                read.append(piece.without_ids())
        except Unreadable as error:
            raise InputError(str(error)) from None
        check.end(last=True)
        ordered = filter(None, in_order(read, rejoin=not layout.wide))
        return map(as_scans, ordered) if layout.of_scans else ordered

    def _payloads(self, messages: Any) -> list[bytes]:
        if isinstance(messages, _ONE_MESSAGE):
            return [_payload(messages)]
        return [message if type(message) is bytes else _payload(message) for message in messages]

    def _tell(self, refusals: list[Refusal], payloads: list[bytes]) -> None:
        for refusal in refusals:
            if payloads[refusal.index] is _NO_JSON:
                self._refuse(Refusal(refusal.index, "wrong_type", "it holds a value that JSON cannot"), "message")
            elif not payloads[refusal.index].isspace():  # a file's blank line
                self._refuse(refusal, "message")


def paths_in(given: Any) -> list[str | os.PathLike[str]]:
    """A path, or a list of them. A string is a path if something of that name exists, or if it could be no JSON."""
    items = given if isinstance(given, list | tuple) else [given]
    is_path = (
        isinstance(item, os.PathLike)
        or (isinstance(item, str) and item[:1] != "{" and (os.path.exists(item) or _is_file_name(item)))  # noqa: PTH110
        for item in items
    )
    return list(items) if all(is_path) else []


def _is_file_name(text: str) -> bool:
    return not set(text) & set('{["\n') and os.path.splitext(text)[1][1:].isalpha()  # noqa: PTH122


def _payload(message: Any) -> bytes:
    """Going through JSON gives every message the checks that a line of a file gets."""
    if type(message) is bytes:
        return message
    if isinstance(message, str):
        return message.encode(errors="surrogatepass")
    if type(message) is dict and type(message.get("serving")) is type(message.get("ue", "")) is str:
        try:
            return orjson.dumps(message, _plain, orjson.OPT_SERIALIZE_NUMPY)
        except TypeError:
            pass
    if frames.library_of(message):
        raise InputError("several DataFrames: concatenate them, or pass each in a call of its own")
    try:
        message = msgspec.structs.asdict(message) if isinstance(message, msgspec.Struct) else message
        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
        return orjson.dumps(_with_text_ids(message) if isinstance(message, Mapping) else message, _plain, options)
    except TypeError:
        return _NO_JSON


def _with_text_ids(message: Mapping[str, Any]) -> dict[str, Any]:
    ids = {name: _text_id(message[name]) for name in _IDS if name in message}
    by_id = {name: message[name] for name in _BY_ID if isinstance(message.get(name), Mapping)}
    return {**message, **ids, **{name: {_text_id(key): of[key] for key in of} for name, of in by_id.items()}}


def _text_id(given: Any) -> Any:
    """A column of integers with a gap in it becomes floats, with NaN in the gap."""
    if isinstance(given, Real) and not isinstance(given, bool):
        return None if given != given else str(int(given)) if given % 1 == 0 else given  # type: ignore[call-overload]
    return str(given) if isinstance(given, np.str_) else given


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):  # orjson takes no subclass, such as pandas' Timestamp
        return value.isoformat()
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)
