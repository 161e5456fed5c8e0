"""`Gallery`: enrol people once, and name the faces in new images."""

from collections.abc import Sequence
from typing import Self, cast

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.data.copies.search import find_copies
from coma_torch.data.faces import Faces
from coma_torch.data.names import name_key
from coma_torch.data.pixels.arrays import ImagesLike
from coma_torch.data.readers.load import FacesLike, load_faces
from coma_torch.detection.loader import DetectorLike, load_detector, shipped_detector
from coma_torch.detection.notes import noting_rows
from coma_torch.detection.roles import locate_probes, with_marks
from coma_torch.identification.admission import exact_fingerprints, not_yet_enrolled, spelt_as_enrolled, with_names
from coma_torch.identification.cohort import BLURRED_PEOPLE, blurred_features, score_held_out
from coma_torch.identification.matcher import Matcher, Matches
from coma_torch.identification.painting import uncovered
from coma_torch.identification.result import Identified
from coma_torch.models.base import Model
from coma_torch.models.fingerprints import FINGERPRINT_LENGTH
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.classical.robust import Robust
from coma_torch.recognition.enrolment import enrol, read_probes
from coma_torch.recognition.matched import MatchedGallery
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.recognition.remedies import Recrop, Retune
from coma_torch.runtime.distributed import all_gather
from coma_torch.runtime.errors import require

_MOST_LOOK_ALIKES_LISTED = 10


class Gallery(Model):
    """Enrolled people, as features only. `save` stores them together with the recognizer.

    Args:
        recognizer: By default `Robust` with its shipped weights. One that is not fitted is fitted by the first `add`.
        names: The person of each stored face. Only loading passes this.
        learnt: The enrolled people whom the recognizer was fitted on. Only loading passes this.
        matched: Whether the first `add` puts a network into a `MatchedGallery`, which names far more small faces.

    Example:
        >>> import coma_torch as coma
        >>> faces = coma.load_orl()
        >>> gallery = coma.Gallery()
        >>> enrolled = gallery.add(faces.gallery[:8])
        >>> gallery.identify(faces.probe[[25, 100]]).identities  # the second is a stranger
        ['s6', '']
    """

    kind = "gallery"
    is_personal = True
    entries: Tensor
    fingerprints: Tensor
    cohort: Tensor
    cohort_rows: Tensor
    held_out_scores: Tensor

    def __init__(
        self,
        recognizer: Recognizer | None = None,
        names: Sequence[str] = (),
        learnt: Sequence[str] = (),
        *,
        matched: bool = True,
    ) -> None:
        super().__init__()
        self.recognizer: Recognizer = Robust() if recognizer is None else recognizer
        self.names = list(names)
        self.learnt = list(learnt)
        self.matched = matched
        self.register_buffer("entries", torch.empty(0))  # (K, G, D)
        self.register_buffer("fingerprints", torch.empty(0, FINGERPRINT_LENGTH, dtype=torch.long))
        self.register_buffer("cohort", torch.empty(0))  # (3, M, D) blurred features of a face each of M people
        self.register_buffer("cohort_rows", torch.empty(0, dtype=torch.long))  # (M,) those faces
        self.register_buffer(
            "held_out_scores", torch.empty(0)
        )  # strangers' mean and spread, where no cohort can show them
        self.to(self.recognizer.device)
        self._matcher: Matcher | None = None

    @property
    def people(self) -> list[str]:
        """The enrolled names."""
        return list(dict.fromkeys(self.names))

    @property
    def notes(self) -> tuple[str, ...]:
        """What its owner should know about the enrolled people as they are now."""
        if not self.names:
            return ()
        pairs = {tuple(sorted((self.names[i], self.names[j]))) for i, j in self._current_matcher().look_alikes}
        listed = "; ".join(f"{first!r} and {second!r}" for first, second in sorted(pairs)[:_MOST_LOOK_ALIKES_LISTED])
        note = (
            f"Two names look like one person. A face that matches both stays unknown, until one is removed.\n{listed}"
        )
        return (note,) if pairs else ()

    def add(
        self,
        faces: FacesLike,
        names: Sequence[str] | str | None = None,
        *,
        train: Faces | None = None,
        progress: bool = False,
    ) -> Faces:
        """Enrol faces. A photo with no face or several is refused.

        Args:
            faces: What `load_faces` takes. Loose image files are named after themselves. Of a set with a split, the
                gallery rows are enrolled.
            names: One name for all, or one per face, in place of the faces' identities.
            train: Fit the recognizer on these first. That is possible only while the gallery is empty.
            progress: Show progress bars.

        Returns:
            The faces that were new, with the marks that were used and `notes` on what was decided.
        """
        if not isinstance(faces, Faces):
            faces = load_faces(faces, need_identities=names is None)
        if len(set(faces.splits)) > 1 and names is None:
            faces = faces.gallery
        faces = spelt_as_enrolled(with_names(faces, names), self.people)
        faces = with_marks(faces, "gallery", self.device, progress, naming=True)
        self.recognizer.settle_input(faces)
        faces = faces.noting(*self.recognizer.notes) if self.recognizer.wraps_network else faces
        faces = not_yet_enrolled(faces, self.fingerprints, self.names)
        if train is not None or not self.recognizer.fitted:
            require(not self.names, "The recognizer cannot be fitted again while people are enrolled.")
            train = with_marks(train or faces, "train", self.device, progress)
            faces = faces.noting(*self.recognizer.fit(train, progress).notes)
            trained_people = set(train.people)
            self.learnt = [name for name in faces.people if name in trained_people]
        if not len(faces):
            return faces
        if not self.names and self.matched and isinstance(self.recognizer, Embedder):
            self.recognizer = MatchedGallery(self.recognizer)
        bare, covered = uncovered(faces, self.recognizer)
        entries = enrol(self.recognizer, bare, progress)
        if self.names:
            self._require_length(entries.shape[2])
        self._hold_out(faces, train)
        self._grow_cohort(bare)
        self.entries = torch.cat([self.entries, entries], 1) if self.names else entries
        self.fingerprints = torch.cat([self.fingerprints, exact_fingerprints(faces).to(self.device)])
        self.names = self.names + faces.identities
        return noting_rows(faces, covered, "gallery faces are partly covered, and were enrolled by what shows.")

    def _require_length(self, length: int) -> None:
        require(
            length == self.entries.shape[2],
            f"The gallery holds features of length {self.entries.shape[2]}, and {self.recognizer.name} gives {length}. "
            "It was made with another network.",
        )

    def _hold_out(self, faces: Faces, train: Faces | None) -> None:
        """Measure strangers on these faces, if the recognizer needs that and it has not succeeded yet."""
        if self.recognizer.shipped or (len(self.held_out_scores) and self.held_out_scores.isfinite().all()):
            return
        fitted_on_them = bool((find_copies(faces.fingerprints(), self.recognizer.trained_on) >= 0).any())
        if fitted_on_them or (train is not None and self.learnt):
            self.held_out_scores = score_held_out(self.recognizer, faces, train or faces).to(self.device)
        elif any(isinstance(part, Recrop | Retune) for part in self.recognizer.modules()):
            self.held_out_scores = score_held_out(self.recognizer, faces, None).to(self.device)

    def _grow_cohort(self, faces: Faces) -> None:
        """Keep blurred features of people who are not in the cohort yet, before their faces are appended."""
        if len(self.held_out_scores):
            return
        members = {self.names[row] for row in self.cohort_rows.tolist()}
        row_of: dict[str, int] = {}
        for row, name in enumerate(faces.identities):
            if name not in members:
                row_of.setdefault(name, row)
        rows = list(row_of.values())[: BLURRED_PEOPLE - len(members)]
        if rows:
            blurred = blurred_features(self.recognizer, faces[rows])
            self.cohort = torch.cat([self.cohort, blurred], 1) if members else blurred
            self.cohort_rows = torch.cat([self.cohort_rows, torch.tensor(rows).to(self.device) + len(self.names)])

    def remove(self, *names: str) -> Self:
        """Forget these people wholly. That is refused if the recognizer was fitted on one of them.

        Args:
            names: Enrolled names, in any letter case.

        Returns:
            The gallery itself.
        """
        kept = torch.ones(len(self.names), dtype=torch.bool)
        keys = [name_key(name) for name in self.names]
        for name in names:
            wanted = name_key(name)
            theirs = torch.tensor([key == wanted for key in keys], dtype=torch.bool)
            require(theirs.any(), f"{name!r} is not enrolled.")
            require(
                not self._was_fitted_on(name, theirs),
                f"{name!r} cannot be removed: the recognizer {self.recognizer.name} was fitted on their faces, and "
                "part of them would stay in it. Make a new gallery without their photos, with a new fit "
                "(coma enrol FACES --recognizer NAME --out FILE), and delete this one.",
            )
            kept &= ~theirs
        if kept.all():
            return self

        self.names = [name for name, stays in zip(self.names, kept.tolist(), strict=True) if stays]
        kept = kept.to(self.device)
        self.entries = self.entries[:, kept]
        self.fingerprints = self.fingerprints[kept]
        if len(self.cohort_rows):
            staying = kept[self.cohort_rows]
            self.cohort = self.cohort[:, staying]
            self.cohort_rows = (kept.cumsum(0) - 1)[self.cohort_rows[staying]]
        return self

    def _was_fitted_on(self, name: str, theirs: Tensor) -> bool:
        if self.recognizer.shipped:
            return False
        if name_key(name) in map(name_key, self.learnt):
            return True
        return bool((find_copies(self.fingerprints.cpu()[theirs], self.recognizer.trained_on) >= 0).any())

    @torch.no_grad()
    def identify(
        self,
        images: FacesLike,
        boxes: ArrayLike | Tensor | None = None,
        *,
        far: float = 0.01,
        threshold: float | None = None,
        every_face: bool = False,
        detector: DetectorLike | None = None,
        progress: bool = False,
    ) -> Identified:
        """Name the face in each image. Given eyes are used; otherwise they are found, from the box if there is one.

        Args:
            images: Images or camera frames in memory, or what `load_faces` takes.
            boxes: (N, 4) one rough box (x, y, w, h) for each image in memory.
            far: The share of strangers that may be given a name.
            threshold: The least cosine similarity to name, in place of `far`.
            every_face: Give a row to each detected face, not only to an image's subject.
            detector: Anything that `load_detector` takes. By default the shipped one.
            progress: Show progress bars.

        Returns:
            One row per image, or per face with `every_face`.
        """
        matcher = self.matcher(far, threshold)
        if isinstance(images, Faces):
            faces = images
        elif boxes is None:
            faces = load_faces(images, need_identities=False)
        else:
            faces = Faces.from_images(cast(ImagesLike, images), boxes=boxes)
        detector = shipped_detector(self.device) if detector is None else load_detector(detector)
        faces, row = locate_probes(faces, detector, every_face, progress)
        faces = faces.noting(*self.notes)
        if not faces.marked.any():
            return Identified.nobody(faces, row)

        parts = []
        for probes in read_probes(self.recognizer, faces[faces.marked], len(self.names), progress):
            self._require_length(probes.features.shape[-1])
            parts.append(matcher.match(probes))
        matches = Matches(*map(torch.cat, zip(*all_gather(parts), strict=True)))
        return Identified.of(faces, row, matches, matcher.accepts(matches, far, threshold), self.names)

    def matcher(self, far: float, threshold: float | None) -> Matcher:
        """What scores probes against the people who are enrolled now.

        Args:
            far: As for `identify`, and so is `threshold`. They are checked.

        Returns:
            A matcher that later changes to the gallery leave as it is.
        """
        require(self.names, "Nobody is enrolled.")
        require(0 < far < 1, f"The false-accept rate is {far}. It must lie between 0 and 1.")
        matcher = self._current_matcher()
        require(
            threshold is not None or matcher.calibrators,
            f"{matcher.people} people are too few to show how strangers score under {self.recognizer.name}. "
            "Enrol four or more, give a threshold, or use the default recognizer.",
        )
        return matcher

    def _current_matcher(self) -> Matcher:
        """A matcher of the entries as they are now. Adding, removing and moving to a device all replace them."""
        if self._matcher is None or self._matcher.entries is not self.entries:
            position: dict[str, int] = {}
            person = [position.setdefault(name_key(name), len(position)) for name in self.names]
            self._matcher = Matcher(
                self.recognizer, self.entries, person, self.cohort, self.cohort_rows, self.held_out_scores
            )
        return self._matcher
