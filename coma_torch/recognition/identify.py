"""`Gallery`: enrol people once, and name the faces in new images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from coma_torch.alignment.detector import Detector
from coma_torch.alignment.finding import shipped_detector
from coma_torch.alignment.marking import subjects, with_eyes
from coma_torch.data.faces import Faces, seen_before
from coma_torch.data.load import load_faces
from coma_torch.data.manifest import BOX, manifest_table
from coma_torch.distributed import gather
from coma_torch.errors import refuse, require
from coma_torch.files import PathLike
from coma_torch.fingerprints import EXACT_LENGTH, FINGERPRINT_LENGTH
from coma_torch.model import Model
from coma_torch.recognition import strangers
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.gallery import enrol, score_faces
from coma_torch.recognition.judge import Judge
from coma_torch.recognition.remedies import Recrop, Retune
from coma_torch.recognition.robust import Robust

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Identified:
    """One row per input image, or per face with `every_face`.

    Attributes:
        faces: With the eyes and boxes that were used; NaN where there is no face.
        identities: Empty for an unknown person and where there is no face.
        nearest: The most similar enrolled person, named or not.
        scores: (M,) in spreads above a stranger's score; NaN where there is no face.
        similarities: (M,) the cosine with the nearest person.
        row: (M,) the input row.
    """

    faces: Faces
    identities: list[str]
    nearest: list[str]
    scores: Tensor
    similarities: Tensor
    row: Tensor

    def table(self, folder: PathLike = ".") -> "DataFrame":
        """path, identity, score, the box, nearest and similarity, with paths as seen from `folder`."""
        table = manifest_table(replace(self.faces, identities=self.identities, boxes=self.faces.rough_boxes()), folder)
        scores, similarities = (t.double().numpy().round(4) for t in (self.scores, self.similarities))
        table = table.assign(score=scores, nearest=self.nearest, similarity=similarities)
        return table[["path", "identity", "score", *BOX, "nearest", "similarity"]]


class Gallery(Model):
    """Enrolled people, as features only. `save` stores them together with the recognizer.

    Args:
        recognizer: By default `Robust` with its shipped weights. One that is not fitted is fitted by the first `add`.
        names: The person of each stored face. Only loading passes this.
    """

    kind = "gallery"
    entries: Tensor
    fingerprints: Tensor
    rehearsed: Tensor

    def __init__(self, recognizer: Recognizer | None = None, names: Sequence[str] = ()) -> None:
        super().__init__()
        self.recognizer, self.names = Robust() if recognizer is None else recognizer, list(names)
        self.register_buffer("entries", torch.empty(0))  # (K, G, D)
        self.register_buffer("fingerprints", torch.empty(0, FINGERPRINT_LENGTH, dtype=torch.long))
        self.register_buffer("rehearsed", torch.empty(0))  # the strangers' level, where entries cannot show it
        self.to(self.recognizer.device)
        self._judge: Judge | None = None

    @property
    def people(self) -> list[str]:
        """The enrolled names."""
        return list(dict.fromkeys(self.names))

    def add(
        self,
        faces: Any,
        names: Sequence[str] | str | None = None,
        *,
        train: Faces | None = None,
        progress: bool = False,
    ) -> Faces:
        """Enrol faces, and return them with their eyes and notes. A photo with no face or several is refused.

        Args:
            faces: What `load_faces` takes. Loose image files are named after themselves.
            names: One name for all, or one per face, in place of the faces' identities.
            train: Fit the recognizer on these first. That is possible only while the gallery is empty.
        """
        faces = _named(faces if isinstance(faces, Faces) else load_faces(faces), names)
        faces = self._new_only(with_eyes(faces, "gallery", self.device, progress))
        if train is not None or not self.recognizer.fitted:
            require(not self.names, "The recognizer cannot be fitted again while people are enrolled.")
            train = with_eyes(train or faces, "train", self.device, progress)
            faces = faces.noting(*self.recognizer.fit(train, progress).notes)
        if not len(faces):
            return faces
        entries = enrol(self.recognizer, faces, progress).transpose(0, 1)
        if not self.recognizer.shipped and not (len(self.rehearsed) and self.rehearsed.isfinite().all()):
            learnt = bool(seen_before(faces.fingerprints(), self.recognizer.trained_on).any())
            if learnt or any(isinstance(part, Recrop | Retune) for part in self.recognizer.modules()):
                refitted_on = (train or faces) if learnt else None
                self.rehearsed = strangers.rehearse(self.recognizer, faces, refitted_on).to(self.device)
        self.entries = torch.cat([self.entries, entries], 1) if self.names else entries
        self.fingerprints = torch.cat([self.fingerprints, faces.fingerprints().to(self.device)])
        self.names, self._judge = self.names + faces.identities, None
        return faces

    def _new_only(self, faces: Faces) -> Faces:
        """Drop faces that are enrolled already, and refuse one face under two names."""
        owners = dict(zip(map(tuple, self.fingerprints[:, :EXACT_LENGTH].tolist()), self.names, strict=True))
        kept, problems = [], []
        keys = map(tuple, faces.fingerprints()[:, :EXACT_LENGTH].tolist())
        for i, (key, name) in enumerate(zip(keys, faces.identities, strict=True)):
            if key not in owners:
                kept.append(i)
            if owners.setdefault(key, name) != name:
                problems.append(f"{faces.origins[i]}: this face is given as {name!r}, and also as {owners[key]!r}.")
        refuse(problems)
        return (
            faces
            if len(kept) == len(faces)
            else faces[kept].noting(f"{len(faces) - len(kept)} faces were enrolled already.")
        )

    def remove(self, *names: str) -> Self:
        """Forget these people."""
        refuse([f"{name!r} is not enrolled." for name in names if name not in self.names])
        kept = [i for i, name in enumerate(self.names) if name not in names]
        self.entries, self.fingerprints = self.entries[:, kept], self.fingerprints[kept]
        self.names, self._judge = [self.names[i] for i in kept], None
        return self

    @torch.no_grad()
    def identify(
        self,
        images: Any,
        boxes: Any = None,
        *,
        far: float = 0.01,
        threshold: float | None = None,
        every_face: bool = False,
        detector: Detector | None = None,
        progress: bool = False,
    ) -> Identified:
        """Name the face in each image. Given eyes are used; otherwise they are found, from the box if there is one.

        Args:
            images: Images or camera frames in memory, or what `load_faces` takes.
            far: The share of strangers that may be given a name.
            threshold: The least cosine similarity to name, in place of `far`.
        """
        require(self.names, "Nobody is enrolled.")
        require(0 < far < 1, f"The false-accept rate is {far}. It must lie between 0 and 1.")
        judge = self._current_judge()
        require(
            threshold is not None or judge.level(),
            f"{judge.people} people are too few to show how strangers score under {self.recognizer.name}. "
            "Enrol four or more, give a threshold, or use the default recognizer.",
        )
        faces = load_faces(images) if boxes is None and not isinstance(images, Faces) else images
        faces = faces if isinstance(faces, Faces) else Faces.from_images(images, boxes=boxes)
        faces, row = subjects(faces, detector or shipped_detector(self.device), every_face, progress)
        marked = faces.marked
        best, scores, similarities = torch.zeros(len(faces), dtype=torch.long), *torch.full((2, len(faces)), torch.nan)
        clear = torch.zeros(len(faces), dtype=torch.bool)
        if marked.any():
            parts = gather(
                [judge(*scored) for scored in score_faces(self.recognizer, faces[marked], self.entries, progress)]
            )
            best[marked], scores[marked], similarities[marked], clear[marked] = map(torch.cat, zip(*parts, strict=True))
        accepted = clear & (
            scores > strangers.least_score(far, len(self.names)) if threshold is None else similarities >= threshold
        )
        nearest = [self.names[i] if found else "" for i, found in zip(best.tolist(), marked.tolist(), strict=True)]
        identities = [name if named else "" for name, named in zip(nearest, accepted.tolist(), strict=True)]
        return Identified(faces, identities, nearest, scores, similarities, row)

    def _current_judge(self) -> Judge:
        """A judge of the entries as they are now. Moving to a device replaces them."""
        if self._judge is None or self._judge.entries is not self.entries:
            self._judge = Judge(self.recognizer, self.entries, self.names, self.rehearsed)
        return self._judge


def _named(faces: Faces, names: Sequence[str] | str | None) -> Faces:
    if names is not None:
        listed = [names] * len(faces) if isinstance(names, str) else [str(name) for name in names]
        require(len(listed) == len(faces), f"There are {len(faces)} faces, but {len(listed)} names.")
        faces = replace(faces, identities=listed)
    elif not any(faces.identities) and all(isinstance(source, Path) for source in faces.sources):
        stems = [source.stem for source in faces.sources if isinstance(source, Path)]
        faces = replace(faces, identities=stems).noting(
            "The gallery has no identities, so each person is named after their file."
        )
    faces.require_identities("gallery")
    return faces
