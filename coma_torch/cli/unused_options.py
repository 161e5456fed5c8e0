"""Options that would have no effect. None is dropped in silence."""

import os
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from coma_torch.cli.parser import SWEPT_BY_DEFAULT
from coma_torch.data.pixels.filetypes import named_as_image
from coma_torch.models import registry
from coma_torch.models.registry import NETWORK_OPTIONS
from coma_torch.runtime.errors import refuse, require
from coma_torch.runtime.limits import MAX_BATCH_SIZE
from coma_torch.runtime.plugins import names_object

RECOGNIZER_OPTIONS = ("components", "equalise", "embedder", *NETWORK_OPTIONS)
LIST_OPTIONS = ("eyes", "images", "train_list", "gallery_list", "probe_list")


class Unused(NamedTuple):
    """An option without effect. It misleads if the result could be taken for one that used it."""

    option: str
    reason: str
    misleads: bool = True


def check_options(arguments: Namespace) -> list[str]:
    """Refuse unused flags that mislead, and return notes on the others.

    A config file may serve several commands' flags, so its unused options only get notes.
    """
    batch_size = getattr(arguments, "batch_size", None)
    require(
        batch_size is None or 1 <= batch_size <= MAX_BATCH_SIZE,
        f"--batch-size is {batch_size}. It must lie between 1 and the limit of {MAX_BATCH_SIZE:,}.",
    )
    problems = []
    notes = []
    for unused in _unused(arguments):
        message = f"--{unused.option.replace('_', '-')} has no effect {unused.reason}."
        if unused.option in arguments.flags and unused.misleads:
            problems.append(f"{message} Leave it out.")
        elif unused.option in arguments.flags | arguments.configured:
            notes.append(message)
    refuse(problems)
    return notes


def _unused(args: Namespace) -> Iterator[Unused]:
    if "recognizer" in args:
        yield from _unused_by_recognizers(args)
    if "faces" in args:
        yield from _unused_by_faces(args)
    if args.command == "identify" and args.threshold is not None:
        yield Unused("far", "with --threshold")
    if args.command == "compare" and args.as_they_are:
        yield Unused("widths", "with --as-they-are")
    if args.command == "compare" and args.boxes != "detector":
        yield Unused("detector", "without --boxes detector")
    if args.command == "align" and not args.crops:
        yield Unused("template", "without --crops", misleads=False)
    if args.command == "train" and args.model == "gabor":
        yield Unused("clutter", "on gabor", misleads=False)
    if args.command == "sweep" and not args.paper_axes:
        yield Unused("range", "with --no-paper-axes", misleads=False)
        yield Unused("step", "with --no-paper-axes", misleads=False)
    if args.command == "sweep" and args.jitter is None and not args.measured:
        yield Unused("draws", "without --jitter or --measured", misleads=False)


def _unused_by_faces(args: Namespace) -> Iterator[Unused]:
    if args.faces is None:
        if args.command == "enrol":
            yield from (Unused(option, "without FACES") for option in LIST_OPTIONS)
    elif os.path.isdir(args.faces) or named_as_image(args.faces):
        yield Unused("images", f"on {args.faces}, which is no list")


def _unused_by_recognizers(args: Namespace) -> Iterator[Unused]:
    if args.recognizer is None:
        names = list(SWEPT_BY_DEFAULT) if args.command == "sweep" else []
    else:
        names = args.recognizer if isinstance(args.recognizer, list) else [args.recognizer]
    taken = {option for name in names for option in _taken_by(name, args.embedder)}
    if not names and args.embedder:  # a saved gallery may have been built on a network
        taken = {"embedder", *NETWORK_OPTIONS}
    named = " or ".join(names) or "the gallery's recognizer"
    yield from (Unused(option, f"on {named}") for option in RECOGNIZER_OPTIONS if option not in taken)


def _taken_by(name: str, embedder: str | None) -> tuple[str, ...]:
    name, _ = registry.split_remedies(name)
    if entry := registry.find(name, "recognizer"):
        return entry.options
    if names_object(name) or name.lower().endswith(registry.NETWORK_SUFFIXES):
        return NETWORK_OPTIONS
    if os.path.exists(name):
        return ("embedder", *NETWORK_OPTIONS) if embedder else ()
    return RECOGNIZER_OPTIONS  # the unknown name is the error to report
