"""Turns settings structs into flags, environment variables and keys of the TOML file."""

import difflib
import functools
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect

from femtowatch.topics.errors import InputError

Command = Callable[..., None]

_PLAIN_TYPES: dict[type, click.ParamType] = {
    inspect.BoolType: click.BOOL,
    inspect.FloatType: click.FLOAT,
    inspect.IntType: click.INT,
    inspect.StrType: click.STRING,
}
# One file serves every command, so a key is unknown only if no command has it.
_known_keys: set[str] = set()
_PREFIX = "FEMTOWATCH_"
# Variables that are no setting, most of them because they hold a secret.
_ONLY_VARIABLES = {"config", "metrics_password", "pseudonym_key", "sasl_password", "tls_key_password"}
_ONLY_VARIABLES |= {"schema_registry_password", "schema_registry_token"}
# Few users run the papers' methods, so their settings come last.
_COD = "COD settings"
_ADMM = "LADMM and GADMM settings"


class _Setting(click.Option):
    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


def settings(**groups: type[msgspec.Struct]) -> Callable[[Command], Command]:
    """Give a command `--config` and an option per field, and pass it each struct under its keyword.

    A flag beats the environment, which beats the file. Fields that hold lists or tables are read from the file only.
    """
    _known_keys.update(name for group in groups.values() for name in group.__struct_fields__)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **given: Any) -> None:
            _warn_of_unknown_variables()
            stored = _read(config) if config else {}
            for keyword, group in groups.items():
                flags = {
                    name: value for name in group.__struct_fields__ if (value := given.pop(name, None)) is not None
                }
                given[keyword] = _build(group, stored | flags)
            command(**given)

        options = [_option(field, _section(group, field)) for group in groups.values() for field in fields(group)]
        for option in [*reversed(options), _CONFIG_OPTION]:
            run = option(run) if option else run
        return run

    return decorate


def build_settings(given: dict[str, Any], *groups: type[msgspec.Struct]) -> list[Any]:
    """Each struct from its own keys of `given`, with the checks that the command line makes."""
    _refuse_unknown(given, {name for group in groups for name in group.__struct_fields__}, "")
    return [_build(group, given) for group in groups]


def format_by_section(command: click.Command, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    """List a command's own options and settings first, then those that it shares, and the papers' methods last."""
    sections: dict[str, list[tuple[str, str]]] = {"Options": []}
    for parameter in command.get_params(ctx):
        if record := parameter.get_help_record(ctx):
            sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
    own = "Options", f"{command.name} settings".capitalize()
    for heading in sorted(sections, key=lambda heading: (heading in (_COD, _ADMM), heading not in own)):
        with formatter.section(heading):
            formatter.write_dl(sections[heading])


def fields(group: type[msgspec.Struct]) -> tuple[inspect.Field, ...]:
    info = inspect.type_info(group)
    assert isinstance(info, inspect.StructType)
    return info.fields


_CONFIG_OPTION = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="FEMTOWATCH_CONFIG",
    help="TOML file of settings. Each is also FEMTOWATCH_<NAME> in the environment.",
)


def _section(group: type[msgspec.Struct], field: inspect.Field) -> str:
    """Named for the struct that declares the field: `FeedSettings` gives "Feed settings"."""
    owner = next(base for base in reversed(group.__mro__) if field.name in getattr(base, "__slots__", ()))
    words = re.findall("[A-Z][a-z]*", owner.__name__.removesuffix("Settings"))
    return f"{' '.join(words).capitalize()} settings".replace("Cod ", "COD ")


def _option(field: inspect.Field, section: str) -> Callable[[Any], Any] | None:
    kind = field.type
    description = ""
    while isinstance(kind, inspect.Metadata | inspect.UnionType):
        if isinstance(kind, inspect.Metadata):
            description = (kind.extra_json_schema or {}).get("description", description)
        kind = kind.type if isinstance(kind, inspect.Metadata) else kind.types[0]
    click_type = _PLAIN_TYPES.get(type(kind))
    if isinstance(kind, inspect.LiteralType):
        click_type = click.Choice(kind.values, case_sensitive=False)
    if not click_type:
        return None
    flag = field.name.replace("_", "-")
    return click.option(
        f"--{flag}/--no-{flag}" if click_type is click.BOOL else f"--{flag}",
        cls=_Setting,
        section=_ADMM if re.match(r"[^:]*ADMM[^:]*:", description) else section,
        type=click_type,
        default=None,
        envvar=_PREFIX + field.name.upper(),
        help=description if field.default in (None, "") else f"{description} [default: {field.default}]",
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not TOML in UTF-8: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    _refuse_unknown(stored, _known_keys, f"{path}: ")
    return stored


def _warn_of_unknown_variables() -> None:
    """It is no error, because Kubernetes, for one, sets variables that are named for a service."""
    known = sorted(name.upper() for name in _known_keys | _ONLY_VARIABLES)
    for variable in sorted(os.environ):
        if variable.upper().startswith(_PREFIX) and variable.removeprefix(_PREFIX) not in known:
            nearest = _PREFIX + difflib.get_close_matches(variable.upper().removeprefix(_PREFIX), known, 1, 0)[0]
            click.echo(
                f"femtowatch: warning: {variable} is no setting, and is ignored; did you mean {nearest}?", err=True
            )


def _refuse_unknown(keys: Iterable[str], known: set[str], where: str) -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            raise InputError(f"{where}unknown setting {key!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


def _build(group: type[msgspec.Struct], given: dict[str, Any]) -> Any:
    own = {name: given[name] for name in group.__struct_fields__ if name in given}
    for name, value in own.items():
        if isinstance(value, float) and math.isnan(value):
            raise InputError(f"bad setting: `{name}` is not a number")
    try:
        return msgspec.convert(own, group, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {str(error).replace('`$.', '`')}") from None
