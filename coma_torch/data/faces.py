"""`Faces`: a lazy list of images with their identities, marks, boxes and split."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coma_torch.data.copies.search import find_copies, photo_numbers
from coma_torch.data.names import case_problems, clean_name
from coma_torch.data.pixels.arrays import ImagesLike, as_images
from coma_torch.data.pixels.store import Facts, ImageStore, Source
from coma_torch.data.split import seeded_split
from coma_torch.data.validation import mark_problems, outside_problems
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, eyes_from_boxes
from coma_torch.models.fingerprints import DIGEST, FINGERPRINT_LENGTH, PHOTO_SIZE, PLACE, SKETCH_WORDS
from coma_torch.runtime.batching import STREAMED_BYTES, STREAMED_IMAGES
from coma_torch.runtime.errors import InputError, refuse, require

SPLITS = ("train", "gallery", "probe")

_ROW_LISTS = ("sources", "identities", "splits", "groups", "origins")


@dataclass(frozen=True, eq=False, repr=False)
class Faces:
    """Made by `load_faces` or `Faces.from_images`. Index it with a slice, row numbers or a mask for a subset.

    Attributes:
        sources: A path or a (C, H, W) tensor per row.
        identities: Text; empty where unknown.
        marks: (N, 2, 2) eyes, or (N, 5, 2) with the nose and mouth corners; NaN where not given.
        boxes: (N, 4); NaN where not given.
        splits: "train", "gallery" or "probe"; all empty when there is no split.
        groups: Rows of one group stay on one side of a split that we make.
        origins: Where each row came from, for messages.
        notes: What was decided for the user on the way here. Only later lines of a note name files.
        seed: Of the split that is made if there is none.
        check_marks: Whether `net` checks each row's marks.
        stand_in: On an empty `train`, the gallery, which a fit then uses.
    """

    sources: list[Source]
    identities: list[str]
    marks: Tensor
    boxes: Tensor
    splits: list[str]
    groups: list[str]
    origins: list[str]
    notes: tuple[str, ...] = ()
    seed: int = 0
    check_marks: bool = True
    stand_in: "Faces | None" = None
    store: ImageStore = field(default_factory=ImageStore)

    @staticmethod
    def from_images(
        images: ImagesLike,
        identities: Any = None,
        eyes: Any = None,
        boxes: Any = None,
        splits: Any = None,
        groups: Any = None,
    ) -> "Faces":
        """Faces from images in memory, or from one image.

        Args:
            identities: A name per image, or one for all. So too `splits` and `groups`.
            eyes: (N, 2, 2) or (N, 5, 2), or one face's marks for all.
            boxes: (N, 4), or one box for all.
        """
        sources: list[Source] = list(as_images(images))
        count = len(sources)
        origins = [f"Image {i}" for i in range(count)]
        marks = _numbers_per_image(eyes, count, "eyes", [(2, 2), (5, 2)])
        boxes = _numbers_per_image(boxes, count, "boxes", [(4,)])
        names = [clean_name(name) for name in _text_per_image(identities, count, "identities")]
        sides = _text_per_image(splits, count, "splits")
        require(splits is None or set(sides) <= set(SPLITS), f"Each split must be one of {', '.join(SPLITS)}.")
        refuse(mark_problems(marks, boxes, origins) + case_problems(names, origins))
        return Faces(sources, names, marks, boxes, sides, _text_per_image(groups, count, "groups"), origins)

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"Faces({len(self)} rows, {len(self.people)} people, {int(self.marked.sum())} with eyes)"

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> "Faces":
        if isinstance(index, int | slice):
            rows = [range(len(self))[index]] if isinstance(index, int) else list(range(len(self))[index])
        else:
            chosen = torch.as_tensor(index)
            rows = (chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen).tolist()
        lists: dict[str, Any] = {name: [getattr(self, name)[i] for i in rows] for name in _ROW_LISTS}
        return replace(self, marks=self.marks[rows], boxes=self.boxes[rows], **lists)

    def followed_by(self, other: "Faces") -> "Faces":
        """These rows and then the other's, with the notes of both."""
        lists: dict[str, Any] = {name: getattr(self, name) + getattr(other, name) for name in _ROW_LISTS}
        marks = torch.full((len(self) + len(other), max(self.marks.shape[1], other.marks.shape[1]), 2), torch.nan)
        marks[: len(self), : self.marks.shape[1]] = self.marks
        marks[len(self) :, : other.marks.shape[1]] = other.marks
        return replace(self, marks=marks, boxes=torch.cat([self.boxes, other.boxes]), **lists).noting(*other.notes)

    @property
    def eyes(self) -> Tensor:
        """(N, 2, 2)."""
        return self.marks[:, :2]

    @property
    def marked(self) -> Tensor:
        """(N,) whether a row has eyes."""
        return ~self.marks[:, 0, 0].isnan()

    @property
    def people(self) -> list[str]:
        """The distinct identities, in order of first appearance."""
        return [name for name in dict.fromkeys(self.identities) if name]

    def labels(self, people: Sequence[str]) -> Tensor:
        """(N,) each row's position in `people`, or -1."""
        position = {name: i for i, name in enumerate(people)}
        return torch.tensor([position.get(name, -1) for name in self.identities], dtype=torch.long)

    def require_identities(self, role: str) -> None:
        """Refuse rows that name nobody."""
        hint = "Give an identity column, or one sub-folder per person."
        require(len(self), f"There are no {role} faces.")
        require(any(self.identities), f"{self.origins[0]}: the {role} faces have no identities. {hint}")
        refuse(
            [
                f"{at}: this {role} face has no identity. {hint}"
                for at, who in zip(self.origins, self.identities, strict=True)
                if not who
            ]
        )

    def noting(self, *notes: str) -> "Faces":
        """The same faces with more notes."""
        return replace(self, notes=tuple(dict.fromkeys(self.notes + notes)))

    @cached_property
    def split(self) -> "Faces":
        """These faces if they have a split, else with a seeded one (in which enrolled rows also train)."""
        if any(self.splits):
            return self
        self.require_identities("listed")
        names = [s.name if isinstance(s, Path) else "" for s in self.sources]
        fingerprints = self.fingerprints()
        digests = fingerprints[:, DIGEST].tolist()
        photos = photo_numbers(fingerprints).tolist()
        rows, sides = seeded_split(self.identities, names, self.groups, digests, photos, self.seed)
        counts = ", ".join(f"{sides.count(side)} {side}" for side in SPLITS)
        return replace(self[rows], splits=sides).noting(
            f"No split was given, so one was made with seed {self.seed}: {counts}."
        )

    def _side(self, side: str) -> "Faces":
        return self.split[[i for i, name in enumerate(self.split.splits) if name == side]]

    @property
    def train(self) -> "Faces":
        """The rows to fit on."""
        note = "There are no train rows, so the gallery was used for fitting."
        return (train := self._side("train")) or replace(train, stand_in=self.gallery.noting(note))

    @property
    def gallery(self) -> "Faces":
        """The rows to enrol. A split with no gallery rows enrols its train rows."""
        if "gallery" not in self.split.splits and "train" in self.split.splits:
            return self._side("train").noting("There are no gallery rows, so the train rows were enrolled.")
        return self._side("gallery")

    @property
    def probe(self) -> "Faces":
        """The rows to recognise."""
        return self._side("probe")

    def inspect(self) -> list[Facts]:
        """Decode every image once, and report all unreadable ones and all marks outside their image together."""
        found = self.store.facts(self.sources)
        problems = [
            str(f) if at == str(source) else f"{at}: {f}"
            for f, at, source in zip(found, self.origins, self.sources, strict=True)
            if isinstance(f, InputError)
        ]
        sizes = torch.tensor([f[:2] if isinstance(f, Facts) else (torch.nan,) * 2 for f in found]).reshape(-1, 2)
        refuse(problems + outside_problems(self.eyes, self.boxes, sizes, self.origins))
        return [f for f in found if isinstance(f, Facts)]

    def fingerprints(self) -> Tensor:
        """(N, FINGERPRINT_LENGTH) int64 hashes of each photo, with the face's place in it. `find_copies` reads them."""
        facts = self.inspect()
        eyes = torch.where(self.marked[:, None, None], self.eyes, eyes_from_boxes(self.boxes))
        place = torch.cat([eyes.mean(1), eye_distance(eyes)[:, None]], 1)
        table = np.zeros((len(self), FINGERPRINT_LENGTH), np.int64)
        if facts:
            table[:, DIGEST] = [image.digest for image in facts]
            table[:, PLACE] = place.nan_to_num(0).round().numpy()
            table[:, PHOTO_SIZE] = [(image.width, image.height) for image in facts]
            sketches = b"".join(image.sketch for image in facts)
            table[:, SKETCH_WORDS] = np.frombuffer(sketches, "<i8").reshape(len(self), -1)
        return torch.from_numpy(table)

    def rough_boxes(self) -> Tensor:
        """(N, 4) each row's box, else the one that its eyes imply, else NaN."""
        return torch.where(self.boxes.isnan(), boxes_from_eyes(self.eyes), self.boxes)

    def images(self) -> list[Tensor]:
        """All rows' pixels. For a large set, use `stream`."""
        return self.store.images(self.sources)

    def chunks(self, length: int = STREAMED_IMAGES) -> list[slice]:
        """Runs of at most `length` rows, shorter where the images are large."""
        runs, start, size = [], 0, 0
        for i, facts in enumerate(self.inspect()):
            if i > start and (i - start == length or size + facts.bytes > STREAMED_BYTES):
                runs.append(slice(start, i))
                start, size = i, 0
            size += facts.bytes
        return [*runs, slice(start, len(self))] if len(self) else []

    def stream(self, chunks: Sequence[slice]) -> Iterator[tuple[slice, list[Tensor]]]:
        """Each chunk with its pixels. The next one is decoded while the caller works."""
        with ThreadPoolExecutor(1) as pool:
            ahead = None
            for i, chunk in enumerate(chunks):
                images = ahead.result() if ahead else self.store.images(self.sources[chunk])
                if i + 1 < len(chunks):
                    ahead = pool.submit(self.store.images, self.sources[chunks[i + 1]])
                yield chunk, images


def _text_per_image(values: Any, count: int, name: str) -> list[str]:
    """Text for each image, which is empty where the value is None or NaN."""
    plain = values.tolist() if hasattr(values, "tolist") else values
    listed = list(plain) if isinstance(plain, Iterable) and not isinstance(plain, str) else [plain] * count
    require(len(listed) == count, f"There are {count} images, but {len(listed)} {name}.")
    return ["" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value) for value in listed]


def _numbers_per_image(values: Any, count: int, name: str, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    """(count, *shape) for one of the shapes. Without values, it is NaN in the first shape."""
    if values is None:
        return torch.full((count, *shapes[0]), torch.nan)
    expected = " or ".join(str((count, *shape)) for shape in shapes)
    try:
        numbers = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers of the shape {expected}.") from None
    if numbers.shape in shapes:
        numbers = numbers.expand(count, *numbers.shape).clone()
    fits = numbers.shape[1:] in shapes and len(numbers) == count
    require(fits, f"{name} must be {expected}, not {tuple(numbers.shape)}.")
    return numbers.float().cpu()


def seen_before(fingerprints: Tensor, earlier: Tensor) -> Tensor:
    """(N,) whether each face is among the earlier ones: in a copy of its photo, and not another face in it."""
    return find_copies(fingerprints, earlier) >= 0
