"""Protobuf messages, as dicts under the field names of their `.proto` file."""

import base64
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError, Message
from google.type import date_pb2

from femtowatch.feeds.registry.schemas import Reader, Schema, Undecodable

_MAIN = "femtowatch-message.proto"
_WELL_KNOWN = ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
_COMPILE_TIMEOUT_S = 60
# Confluent's registry has these files built in, so a schema imports them without listing them as references.
_BUILT_IN = [
    f"--proto_path={Path(__file__).with_name('built_in')}",
    f"--proto_path=google/type={Path(date_pb2.__file__).parent}",
]
# An RSRP index of 0 is a value, so fields are given even if they have their default.
_converted = partial(
    json_format.MessageToDict, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
)


def reader(schema: Schema) -> Reader:
    try:
        pool = descriptor_pool.DescriptorPool()
        files = _files(schema)
        _drop_what_is_missing(files)
        for name in files:
            _add(pool, files, name, set())
        outermost = pool.FindFileByName(_MAIN).message_types_by_name
        classes = dict(_classes(outermost[message.name] for message in files[_MAIN].message_type))
    except (TypeError, KeyError, ValueError, RecursionError, IsADirectoryError, FileExistsError) as error:
        raise Undecodable(str(error)[:200]) from None

    def read(payload: bytes) -> Any:
        try:
            indices, start = _message_indices(payload)
            return _as_dict(classes[indices].FromString(payload[start:]))
        except Exception:  # of many kinds, and some quote the message
            raise Undecodable("it does not fit its Protobuf schema") from None

    return Reader(read)


def _as_dict(message: Message) -> Any:
    """A part that has no form in JSON, such as a time past the year 9999, costs only itself."""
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


def _message_indices(payload: bytes) -> tuple[tuple[int, ...], int]:
    """Which message of the file it is, and where it starts. A count comes first; none means the first message."""
    count, at = _varint(payload, 0)
    indices = []
    for _ in range(count):
        index, at = _varint(payload, at)
        indices.append(index)
    return tuple(indices) or (0,), at


def _varint(payload: bytes, at: int) -> tuple[int, int]:
    """A small number that is not negative, in zigzag coding."""
    if payload[at] < 0x80:
        return payload[at] >> 1, at + 1
    return (payload[at] & 0x7F | payload[at + 1] << 7) >> 1, at + 2


def _classes(messages: Iterable[Any], outer: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    for index, message in enumerate(messages):
        yield (*outer, index), message_factory.GetMessageClass(message)
        yield from _classes(message.nested_types, (*outer, index))


def _files(schema: Schema) -> dict[str, FileDescriptorProto]:
    """A registry gives each file as a descriptor in Base64, or else as its source."""
    files = {}
    sources = {}
    for name, text in (schema.references | {_MAIN: schema.text}).items():
        try:
            files[name] = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
            files[name].name = name
        except ValueError:  # not Base64
            sources[name] = text
        except DecodeError:
            raise Undecodable(f"{name} is no Protobuf descriptor") from None
    imports = "".join(f'import "google/protobuf/{name}.proto";' for name in _WELL_KNOWN)
    return _compiled(sources | {"femtowatch-imports.proto": f'syntax = "proto3"; {imports}'}) | files


def _compiled(sources: dict[str, str]) -> dict[str, FileDescriptorProto]:
    """With the files that they import. protoc writes its errors to standard error, so it gets a process."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve() / "sources"
        for name, text in sources.items():
            if not (path := (folder / name).resolve()).is_relative_to(folder):
                raise Undecodable(f"it imports {name!r}, which is outside its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        options = ["--include_imports", f"--descriptor_set_out={scratch}/out", f"--proto_path={folder}", *_BUILT_IN]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, *(str(folder / name) for name in sources)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_COMPILE_TIMEOUT_S)
        if done.returncode:
            errors = [line for line in done.stderr.replace(f"{folder}/", "").splitlines() if "warning:" not in line]
            raise Undecodable(" ".join(errors)[:200])
        compiled = FileDescriptorSet.FromString(Path(scratch, "out").read_bytes())
    return {file.name: file for file in compiled.file}


def _drop_what_is_missing(files: dict[str, FileDescriptorProto]) -> None:
    """Confluent's registry has some files built in, and lists no reference to them. Their types are read as bytes."""
    messages = {name: one for file in files.values() for name, one in _messages(file.message_type, _scope(file))}
    scopes = [*messages.items(), *((_scope(file), file) for file in files.values())]
    known = messages.keys() | {f"{scope}.{enum.name}" for scope, holder in scopes for enum in holder.enum_type}
    known.discard(".google.protobuf.Any")  # it names a type that the schema need not have
    for field in (field for message in messages.values() for field in message.field):
        if field.type_name.startswith((".confluent.", ".google.")) and field.type_name not in known:
            field.type = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.TYPE_BYTES
            field.ClearField("type_name")
    for file in files.values():
        if any(name not in files for name in file.dependency):
            file.dependency[:] = [name for name in file.dependency if name in files]
            file.public_dependency[:] = range(len(file.dependency))


def _scope(file: FileDescriptorProto) -> str:
    return f".{file.package}" if file.package else ""


def _messages(messages: Iterable[Any], scope: str) -> Iterator[tuple[str, Any]]:
    for message in messages:
        yield f"{scope}.{message.name}", message
        yield from _messages(message.nested_type, f"{scope}.{message.name}")


def _add(pool: Any, files: dict[str, FileDescriptorProto], name: str, begun: set[str]) -> None:
    """A file's imports must be in the pool before it. Adding one again does nothing."""
    if name not in begun:
        begun.add(name)
        for dependency in files[name].dependency:
            _add(pool, files, dependency, begun)
        pool.Add(files[name])
