"""The three kinds of method that a comparison scores, and the marks that each gives to a scene."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.loader import load_aligner
from coma_torch.data.faces import Faces
from coma_torch.data.second_marks import match_marks
from coma_torch.detection.locate import find_eyes
from coma_torch.evaluation.aligners.scenes import Scene, ms_per_face
from coma_torch.evaluation.sweeps.result import distinct_names
from coma_torch.runtime.files import PathLike

type MethodLike = PathLike | Aligner | Callable[..., Any] | Faces
"""What `load_aligner` takes, "marked", or the faces with another tool's marks."""

type Method = Aligner | Faces | None
"""An aligner, another tool's list of marks, or None for the faces' own marks."""

type MatchedMethod = Aligner | Tensor | None
"""A `Method` for N particular faces, in which a list has become their (N, K, 2) marks."""


class Aligned(NamedTuple):
    """A scene's faces with a method's marks, which are NaN where it found none, and its time with detection."""

    faces: Faces
    ms_per_face: float


def load_methods(aligners: Sequence[MethodLike] | Mapping[str, MethodLike], device: torch.device) -> dict[str, Method]:
    """The methods by their names in the tables."""
    if isinstance(aligners, Mapping):
        return {name: _load_method(given, device) for name, given in aligners.items()}
    methods = [_load_method(given, device) for given in aligners]
    names = [_name(given, method) for given, method in zip(aligners, methods, strict=True)]
    return dict(zip(distinct_names(names), methods, strict=True))


def _load_method(given: MethodLike, device: torch.device) -> Method:
    if isinstance(given, Faces):
        return given
    if given == "marked":
        return None
    return load_aligner(given, device)


def _name(given: MethodLike, method: Method) -> str:
    if isinstance(given, str | Path):
        return Path(given).name
    return method.name if isinstance(method, Aligner) else "listed"


def matched(method: Method, faces: Faces) -> MatchedMethod:
    """The method, ready for scenes of these faces."""
    return match_marks(faces, method) if isinstance(method, Faces) else method


def align_scene(scene: Scene, method: MatchedMethod) -> Aligned:
    """Give the scene's faces all the marks that the method has, two or five, and none of their own."""
    faces = scene.faces
    if method is None or not len(faces):
        return Aligned(faces, ms_per_face=0.0)
    if isinstance(method, Tensor):
        return Aligned(replace(faces, marks=method[scene.row]), ms_per_face=0.0)

    boxed = ~faces.boxes[:, 0].isnan()
    start = time.perf_counter()
    found = find_eyes(faces[boxed], method, keep_all=True).faces.marks
    alignment_ms = ms_per_face(start, len(faces))
    marks = torch.full((len(faces), *found.shape[1:]), torch.nan)
    marks[boxed] = found
    return Aligned(replace(faces, marks=marks), alignment_ms + scene.detection_ms)
