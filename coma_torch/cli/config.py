"""Defaults live in the parser, a YAML file overrides them, and flags override the file."""

import argparse
import reprlib
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coma_torch.cli.parser import build
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.limits import MAX_CONFIG_BYTES

# A flag also overrides the option in the file that would take its place.
_OVERRIDES = {"far": "threshold", "widths": "as_they_are"}
_ONE_FLAG_LISTS = ("widths", "value_range")
_SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOT_SAVED = ("command", "config", "out", "overwrite", "progress", "device", "devices", "flags", "configured")


def parse(argv: Sequence[str] | None) -> Namespace:
    """The resolved arguments of a command line.

    Its `flags` names the options that the line gave, and `configured` those that the file changed.
    """
    parser, commands = build()
    arguments = parser.parse_args(argv)
    command = commands[arguments.command]
    flags = arguments.flags | _changed(vars(arguments), command)
    _require_each_once(getattr(arguments, "set", None) or [], "--set")
    if arguments.config is not None:
        values = _read(Path(arguments.config), command)
        _require_each_once(values.get("set", []), f"{arguments.config}: set")
        for flag in flags & _OVERRIDES.keys():
            values.pop(_OVERRIDES[flag], None)
        arguments = _parse_over(values, parser, command, argv)
    arguments.flags = flags
    return arguments


def _parse_over(
    values: dict[str, Any], parser: ArgumentParser, command: ArgumentParser, argv: Sequence[str] | None
) -> Namespace:
    """Parse the line again, with the file's values as the command's defaults."""
    # argparse would append flags to a list from the file, or blank a positional that the file gives.
    lists = {key: value for key, value in values.items() if isinstance(value, list) and key not in _ONE_FLAG_LISTS}
    defaults = {key: value for key, value in values.items() if key not in lists}
    command.set_defaults(**defaults, configured=_changed(values, command))
    arguments = parser.parse_args(argv)
    for key, from_file in lists.items():
        from_flags = getattr(arguments, key) or []
        if key == "set":
            setattr(arguments, key, from_file + from_flags)
        elif not from_flags:
            setattr(arguments, key, from_file)
    return arguments


def option_name(written: str) -> str:
    """The one spelling of an option, whatever its case and dashes."""
    return written.strip().lower().replace("-", "_")


def _changed(values: dict[str, Any], command: ArgumentParser) -> frozenset[str]:
    return frozenset(key for key, value in values.items() if value != command.get_default(key))


def _require_each_once(pairs: list[str], where: str) -> None:
    seen: dict[str, str] = {}
    for pair in pairs:
        key = option_name(pair.partition("=")[0])
        earlier = seen.setdefault(key, pair)
        require(earlier == pair, f"{where} gives {key} twice, as {earlier} and as {pair}. Keep one.")


def _load_yaml(path: Path) -> Any:
    import yaml

    # BaseLoader keeps every scalar as text, so that a value means the same here as on the command line.
    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping = super().construct_mapping(node, deep)
            lines: dict[str, int] = {}
            for key, _ in node.value:
                name = option_name(key.value)
                line = key.start_mark.line + 1
                require(name not in lines, f"{path}, lines {lines.get(name)} and {line}: {name} is given twice.")
                lines[name] = line
            return mapping

    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        require(len(content) <= MAX_CONFIG_BYTES, f"{path} is past the limit of {MAX_CONFIG_BYTES:,} bytes.")
        return yaml.load(content, Loader)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


def _read(path: Path, command: ArgumentParser) -> dict[str, Any]:
    content = _load_yaml(path) or {}
    require(isinstance(content, dict), f"{path} must hold lines of the form option: value.")
    actions = {action.dest: action for action in command._actions if action.dest not in ("help", "config")}
    spellings = {option_name(flag[2:]): key for key in actions for flag in _own_flags(actions[key])}
    values = {}
    for written, value in content.items():
        key = spellings.get(option_name(written), option_name(written))
        require(
            key in actions or key == "versions",
            f"{path}: unknown option {written!r}. `{command.prog} --help` lists them.",
        )
        if key != "versions" and value not in ("", "null", "~"):
            try:
                values[key] = _convert(actions[key], value)
            except (ValueError, TypeError, KeyError, AttributeError):
                raise InputError(f"{path}: {reprlib.repr(value)} is not a valid value for {written}.") from None
    return values


def _own_flags(action: Action) -> Sequence[str]:
    """The flags that set an option. A switch's second flag clears it."""
    return () if isinstance(action, argparse.BooleanOptionalAction) else action.option_strings


def _convert(action: Action, value: Any) -> Any:
    if isinstance(action, argparse.BooleanOptionalAction):
        return _SWITCH_WORDS[value.lower()]
    if action.dest == "set" and isinstance(value, dict):
        value = [key + "=" + item for key, item in value.items()]
    if action.dest == "eyes" and isinstance(value, list):
        value = ",".join(value)
    many = isinstance(action, argparse._AppendAction) or action.nargs in ("+", "*", 2)
    items = value if many and isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item in (action.choices or [item]) for item in items):
        raise ValueError
    if action.nargs == 2 and len(items) != 2:
        raise ValueError
    converted = [action.type(item) if callable(action.type) else item for item in items]
    return converted if many else converted[0]


def resolved(arguments: Namespace) -> dict[str, Any]:
    """The arguments as a config that repeats the run from any folder."""
    values = {key: value for key, value in vars(arguments).items() if key not in _NOT_SAVED and value is not None}
    for key in ("faces", "images", "train_list", "gallery_list", "probe_list", "pairs", "measured", "offsets"):
        if key in values:
            values[key] = str(Path(values[key]).absolute())
    return values
