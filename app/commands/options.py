"""Turns settings structs into flags, environment variables and keys of the TOML file."""

import functools
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect

from femtowatch.topics.errors import InputError

Command = Callable[..., None]

_PLAIN_TYPES = {inspect.BoolType: click.BOOL, inspect.FloatType: click.FLOAT, inspect.IntType: click.INT}
# One file serves every command, so a key is unknown only if no command has it.
_known_keys: set[str] = set()


def settings(**groups: type[msgspec.Struct]) -> Callable[[Command], Command]:
    """Give a command `--config` and an option per field, and pass it each struct under its keyword.

    A flag beats the environment, which beats the file. Fields that hold lists or tables are read from the file only.
    """
    fields = {keyword: _fields(group) for keyword, group in groups.items()}
    _known_keys.update(field.name for group in fields.values() for field in group)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **given: Any) -> None:
            stored = _read(config) if config else {}
            for keyword, group in groups.items():
                given[keyword] = _build(group, [field.name for field in fields[keyword]], given, stored)
            command(**given)

        options = [_option(field) for group in fields.values() for field in group]
        for option in [*reversed(options), _CONFIG_OPTION]:
            run = option(run) if option else run
        return run

    return decorate


_CONFIG_OPTION = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="FEMTOWATCH_CONFIG",
    help="TOML file of settings. Each is also FEMTOWATCH_<NAME> in the environment.",
)


def _fields(group: type[msgspec.Struct]) -> tuple[inspect.Field, ...]:
    info = inspect.type_info(group)
    assert isinstance(info, inspect.StructType)
    return info.fields


def _option(field: inspect.Field) -> Callable[[Any], Any] | None:
    kind, description = field.type, ""
    if isinstance(kind, inspect.Metadata):
        description = (kind.extra_json_schema or {}).get("description", "")
        kind = kind.type
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
    if isinstance(kind, inspect.LiteralType):
        click_type: click.ParamType = click.Choice(kind.values, case_sensitive=False)
    elif isinstance(kind, (inspect.StrType, *_PLAIN_TYPES)):
        click_type = _PLAIN_TYPES.get(type(kind), click.STRING)
    else:
        return None
    flag = field.name.replace("_", "-")
    return click.option(
        f"--{flag}/--no-{flag}" if click_type is click.BOOL else f"--{flag}",
        type=click_type,
        default=None,
        envvar=f"FEMTOWATCH_{field.name.upper()}",
        help=description if field.default is None else f"{description} [default: {field.default}]",
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not TOML in UTF-8: {error}") from None
    if unknown := sorted(stored.keys() - _known_keys):
        raise InputError(f"{path}: unknown setting {', '.join(map(repr, unknown))}")
    return stored


def _build(group: type[msgspec.Struct], names: list[str], given: dict[str, Any], stored: dict[str, Any]) -> Any:
    flags = {name: value for name in names if (value := given.pop(name, None)) is not None}
    try:
        return msgspec.convert({name: stored[name] for name in names if name in stored} | flags, group)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {str(error).replace('`$.', '`')}") from None
