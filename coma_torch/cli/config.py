"""Defaults live in the parser, a YAML file overrides them, and flags override the file."""

import argparse
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coma_torch.cli.parser import build
from coma_torch.errors import InputError, require


def parse(argv: Sequence[str] | None) -> Namespace:
    """The resolved arguments of a command line."""
    parser, commands = build()
    arguments = parser.parse_args(argv)
    if arguments.config is None:
        return arguments
    command = commands[arguments.command]
    values = _read(Path(arguments.config), command)
    # argparse would append flags to a list from the file, or blank a positional that the file gives.
    merged = {
        key: values.pop(key)
        for key in list(values)
        if isinstance(values[key], list) and key not in ("widths", "value_range")
    }
    command.set_defaults(**values)
    arguments = parser.parse_args(argv)
    for key, listed in merged.items():
        given = getattr(arguments, key) or []
        setattr(arguments, key, listed + given if key == "set" else given or listed)
    return arguments


def _read(path: Path, command: ArgumentParser) -> dict[str, Any]:
    import yaml

    try:
        # BaseLoader keeps every scalar as text, so that a value means the same here as on the command line.
        content = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    require(isinstance(content, dict), f"{path} must hold lines of the form option: value.")
    actions = {action.dest: action for action in command._actions if action.dest not in ("help", "config")}
    values = {}
    for written, value in content.items():
        key = written.lower().replace("-", "_")
        require(
            key in actions or key == "versions",
            f"{path}: unknown option {written!r}. `{command.prog} --help` lists them.",
        )
        if key != "versions" and value not in ("", "null", "~"):
            try:
                values[key] = _convert(actions[key], value)
            except (ValueError, TypeError, KeyError):
                raise InputError(f"{path}: {value!r} is not a valid value for {written}.") from None
    return values


def _convert(action: Action, value: Any) -> Any:
    if isinstance(action, argparse.BooleanOptionalAction):
        return {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}[str(value).lower()]
    if action.dest == "set" and isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if action.dest == "eyes" and isinstance(value, list):
        value = ",".join(value)
    many = isinstance(action, argparse._AppendAction) or action.nargs in ("+", "*", 2)
    items = value if many and isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item in (action.choices or [item]) for item in items):
        raise ValueError
    converted = [action.type(item) if callable(action.type) else item for item in items]
    return converted if many else converted[0]


def resolved(arguments: Namespace) -> dict[str, Any]:
    """The arguments as a config that repeats the run from any folder."""
    passing = ("command", "config", "out", "overwrite", "progress", "device", "devices")
    values = {key: value for key, value in vars(arguments).items() if key not in passing and value is not None}
    for key in ("faces", "images", "train_list", "gallery_list", "probe_list", "pairs", "measured", "offsets"):
        if key in values:
            values[key] = str(Path(values[key]).absolute())
    return values
