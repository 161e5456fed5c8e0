"""Options that would have no effect. None is dropped in silence."""

import os
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from coma_torch.data.pixels.filetypes import named_as_image
from coma_torch.models import registry
from coma_torch.models.registry import NETWORK_OPTIONS
from coma_torch.runtime.errors import refuse, require
from coma_torch.runtime.limits import MAX_BATCH_SIZE
from coma_torch.runtime.plugins import names_object

RECOGNIZER_OPTIONS = ("components", "equalise", "embedder", *NETWORK_OPTIONS)
LIST_OPTIONS = ("eyes", "images", "train_list", "gallery_list", "probe_list")
SWEPT_BY_DEFAULT = ("fisherface", "e-fisherface")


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


def _unused(a: Namespace) -> Iterator[Unused]:
    if "recognizer" in a:
        yield from _unused_by_recognizers(a)
    if "faces" in a:
        yield from _unused_by_faces(a)
    if a.command == "identify" and a.threshold is not None:
        yield Unused("far", "with --threshold")
    if a.command == "compare" and a.as_they_are:
        yield Unused("widths", "with --as-they-are")
    if a.command == "align" and not a.crops:
        yield Unused("template", "without --crops", misleads=False)
    if a.command == "train" and a.model == "gabor":
        yield Unused("clutter", "on gabor", misleads=False)
    if a.command == "sweep" and not a.paper_axes:
        yield Unused("range", "with --no-paper-axes", misleads=False)
        yield Unused("step", "with --no-paper-axes", misleads=False)
    if a.command == "sweep" and a.jitter is None and not a.measured:
        yield Unused("draws", "without --jitter or --measured", misleads=False)


def _unused_by_faces(a: Namespace) -> Iterator[Unused]:
    if a.faces is None:
        if a.command == "enrol":
            yield from (Unused(option, "without FACES") for option in LIST_OPTIONS)
    elif os.path.isdir(a.faces) or named_as_image(a.faces):
        yield Unused("images", f"on {a.faces}, which is no list")


def _unused_by_recognizers(a: Namespace) -> Iterator[Unused]:
    if a.recognizer is None:
        names = list(SWEPT_BY_DEFAULT) if a.command == "sweep" else []
    else:
        names = a.recognizer if isinstance(a.recognizer, list) else [a.recognizer]
    taken = {option for name in names for option in _taken_by(name, a.embedder)}
    if not names and a.embedder:  # a saved gallery may have been built on a network
        taken = {"embedder", *NETWORK_OPTIONS}
    named = " or ".join(names) or "the gallery's recognizer"
    yield from (Unused(option, f"on {named}") for option in RECOGNIZER_OPTIONS if option not in taken)


def _taken_by(name: str, embedder: str | None) -> tuple[str, ...]:
    name, _ = registry.split_remedies(name)
    if entry := registry.find(name, "recognizer"):
        return entry.options
    if names_object(name) or name.lower().endswith((".onnx", ".pt2")):
        return NETWORK_OPTIONS
    if os.path.exists(name):
        return ("embedder", *NETWORK_OPTIONS) if embedder else ()
    return RECOGNIZER_OPTIONS  # the unknown name is the error to report
