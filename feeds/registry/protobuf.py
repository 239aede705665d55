"""Protobuf messages, as dicts under the field names of their `.proto` file."""

import base64
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError, Message
from google.type import date_pb2

from femtowatch.feeds.registry.schemas import Reader, Schema, Undecodable

_MAIN = "femtowatch-message.proto"
_COMPILE_TIMEOUT_S = 60
# Confluent's registry has these files built in, so a schema imports them without listing them as references.
_BUILT_IN = [
    f"--proto_path={Path(__file__).with_name('built_in')}",
    f"--proto_path=google={Path(date_pb2.__file__).parent.parent}",
]
_zigzag: Any = partial(fastavro.schemaless_reader, writer_schema="long")  # whole numbers are coded as in Avro
# An RSRP index of 0 is a value, so fields are given even if they have their default.
_converted = partial(
    json_format.MessageToDict, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
)


def reader(schema: Schema) -> Reader:
    try:
        pool = descriptor_pool.DescriptorPool()
        *_, main = (pool.AddSerializedFile(file.SerializeToString()) for file in _compiled(schema))
        classes = dict(_classes(main.message_types_by_name.values()))
    except (TypeError, KeyError, ValueError, RecursionError, IsADirectoryError, FileExistsError) as error:
        raise Undecodable(str(error)[:200]) from None

    def read(payload: bytes) -> Any:
        """Indices say which message of the file it is. Their count comes first, and none means the first message."""
        stream = BytesIO(payload)
        try:
            indices = tuple(_zigzag(stream) for _ in range(_zigzag(stream)))
            return _as_dict(classes[indices or (0,)].FromString(stream.read()))
        except Exception:  # of many kinds, and some quote the message
            raise Undecodable("it does not fit its Protobuf schema") from None

    return Reader(read)


def _as_dict(message: Message) -> Any:
    """A part that has no form in JSON, such as an `Any` of an unknown type, costs only itself."""
    with suppress(ValueError, TypeError, json_format.Error):
        return _converted(message)
    for _, value in message.ListFields():
        for part in value.values() if isinstance(value, Mapping) else value if isinstance(value, Sequence) else [value]:
            if isinstance(part, Message):
                _as_dict(part)
    with suppress(ValueError, TypeError, json_format.Error):
        return _converted(message)
    message.Clear()
    return {}


def _classes(messages: Iterable[Any], outer: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    for index, message in enumerate(messages):
        yield (*outer, index), message_factory.GetMessageClass(message)
        yield from _classes(message.nested_types, (*outer, index))


def _compiled(schema: Schema) -> Sequence[FileDescriptorProto]:
    """The schema's own file, after all that it imports. protoc writes errors to standard error, so it gets a process.

    A registry gives each file as its source, or as a descriptor in Base64.
    """
    descriptors = FileDescriptorSet()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch).resolve() / "sources").mkdir()
        for name, text in (schema.references | {_MAIN: schema.text}).items():
            if not (path := (folder / name).resolve()).is_relative_to(folder):
                raise Undecodable(f"it imports {name!r}, which is outside its folder")
            try:
                descriptors.file.append(FileDescriptorProto.FromString(base64.b64decode(text, validate=True)))
                descriptors.file[-1].name = name
            except (ValueError, DecodeError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
        (both := Path(scratch, "descriptors")).write_bytes(descriptors.SerializeToString())
        options = [f"--descriptor_set_in={both}", f"--descriptor_set_out={both}", "--include_imports", f"-I{folder}"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, *_BUILT_IN, _MAIN]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_COMPILE_TIMEOUT_S)
        if done.returncode:
            errors = [line for line in done.stderr.replace(f"{folder}/", "").splitlines() if "warning:" not in line]
            raise Undecodable(" ".join(errors)[:200])
        return FileDescriptorSet.FromString(both.read_bytes()).file
