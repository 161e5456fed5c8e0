"""A training module's options: the types of its signature, and checking what a user gives against them."""

import inspect
import os
import reprlib
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser
from jsonargparse.typing import ClosedUnitInterval, restricted_number_type

from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.limits import MAX_BATCH_SIZE, MAX_TRAINING_COUNT

if TYPE_CHECKING:  # the constraints exist only at run time
    Count = int
    CountOrZero = int
    BatchSize = int
    Positive = float
    NonNegative = float
    Share = float
    PositiveShare = float
else:
    _AT_MOST = ("<=", MAX_TRAINING_COUNT)
    Count = restricted_number_type(None, int, [(">", 0), _AT_MOST])
    CountOrZero = restricted_number_type(None, int, [(">=", 0), _AT_MOST])
    BatchSize = restricted_number_type(None, int, [(">", 0), ("<=", MAX_BATCH_SIZE)])
    Positive = restricted_number_type(None, float, [(">", 0), _AT_MOST])
    NonNegative = restricted_number_type(None, float, [(">=", 0), _AT_MOST])
    Share = ClosedUnitInterval
    PositiveShare = restricted_number_type(None, float, [(">", 0), ("<=", 1)])

_IN_WORDS: dict[object, str] = {
    Count: f"a whole number from 1 to the limit of {MAX_TRAINING_COUNT:,}",
    CountOrZero: f"a whole number from 0 to the limit of {MAX_TRAINING_COUNT:,}",
    BatchSize: f"a whole number from 1 to the limit of {MAX_BATCH_SIZE:,}",
    Positive: f"a positive number, up to the limit of {MAX_TRAINING_COUNT:,}",
    NonNegative: f"a number from 0 to the limit of {MAX_TRAINING_COUNT:,}",
    Share: "a number from 0 to 1",
    PositiveShare: "a number above 0 and at most 1",
    bool: "true or false",
    str: "text or a path",
}


def parse_options(model: str, module_class: type, given: Mapping[str, object], skip: Collection[str]) -> dict[str, Any]:
    """All options of a module as plain values, in the order of its signature and with its defaults filled in.

    Args:
        model: What messages call the module.
        given: Values, or their text as on a command line.
        skip: Arguments of the module that are no options.
    """
    parser = ArgumentParser(exit_on_error=False)
    names = parser.add_class_arguments(module_class, skip=set(skip))
    parameters = inspect.signature(module_class).parameters
    options = {name: parameters[name].default for name in names}
    for name, value in given.items():
        require(name in names, f"{model} has no option {name!r}. It has {', '.join(names)}.")
        options[name] = _parsed(parser, parameters[name], value)
    return options


def _parsed(parser: ArgumentParser, parameter: inspect.Parameter, value: object) -> object:
    """One option's value, as a built-in type: a checkpoint that held a constrained one could not be read back."""
    if isinstance(value, str | os.PathLike):
        value = os.path.expanduser(os.fspath(value).strip())
    try:
        parsed = parser.parse_object({parameter.name: value})[parameter.name]
    except ArgumentError:
        parsed = None
    if parsed is None:
        expected = _in_words(parameter.annotation)
        raise InputError(f"The option {parameter.name} is {reprlib.repr(value)}. It must be {expected}.")
    plain_type = type(parameter.default)
    return plain_type(parsed)


def _in_words(annotation: object) -> str:
    if get_origin(annotation) is Literal:
        return "one of " + ", ".join(get_args(annotation))
    return _IN_WORDS[annotation]
