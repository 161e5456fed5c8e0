"""`Faces`: a lazy list of images with their identities, marks, boxes and split."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coma_torch.data.copies.search import photo_numbers
from coma_torch.data.names import case_problems, clean_name
from coma_torch.data.per_image import Numbers, Texts, numbers_per_image, text_per_image
from coma_torch.data.pixels.arrays import ImagesLike, as_images
from coma_torch.data.pixels.store import Facts, ImageStore, Source
from coma_torch.data.split import seeded_split
from coma_torch.data.validation import mark_problems, outside_problems, unreadable_problems
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, eyes_from_boxes, pad_marks
from coma_torch.models.fingerprints import DIGEST, FINGERPRINT_LENGTH, PHOTO_SIZE, PLACE, SKETCH_WORDS
from coma_torch.runtime.batching import STREAMED_BYTES, STREAMED_IMAGES
from coma_torch.runtime.errors import refuse, require

SPLITS = ("train", "gallery", "probe")

_ROW_LISTS = ("sources", "identities", "splits", "groups", "origins")


@dataclass(frozen=True, eq=False, repr=False)
class Faces:
    """A list of faces, one a row. `load_faces` and `Faces.from_images` make one.

    Images are decoded when they are needed, so a set may be larger than memory. Indexing with a row number, a slice,
    row numbers or a mask gives a subset, which is `Faces` again.

    Attributes:
        sources: A path or a (C, H, W) tensor per row.
        identities: Text; empty where unknown.
        marks: (N, 2, 2) eyes, or (N, 5, 2) with the nose and mouth corners; NaN where not given.
        boxes: (N, 4) x, y, width and height; NaN where not given.
        splits: "train", "gallery" or "probe"; all empty when there is no split.
        groups: Rows of one group stay on one side of a split that we make.
        origins: Where each row came from, for messages.
        notes: What was decided for the user on the way here. Only later lines of a note name files.
        seed: Of the split that is made if there is none.
        check_marks: Whether `net` checks each row's marks.
        stand_in: On an empty `train`, the gallery, which a fit then uses.
        store: The decoded images, shared with all subsets.
        split_is_drawn: Whether we made the split, so that nobody chose the gallery's photos.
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
    split_is_drawn: bool = False

    @staticmethod
    def from_images(
        images: ImagesLike,
        identities: Texts | None = None,
        eyes: Numbers | None = None,
        boxes: Numbers | None = None,
        splits: Texts | None = None,
        groups: Texts | None = None,
    ) -> "Faces":
        """Faces from images in memory.

        Args:
            images: One image or several: (C, H, W) tensors, (H, W, C) RGB arrays, (H, W) of either, Pillow images or
                paths, or a batch in one tensor or array. Pixels are integers, or floats in 0..1.
            identities: A name per image, or one for all.
            eyes: (N, 2, 2), or (N, 5, 2) with the nose and mouth corners, or one face's marks for all.
            boxes: (N, 4) x, y, width and height, or one box for all.
            splits: "train", "gallery" or "probe" per image, or one for all.
            groups: A name per image, or one for all. A split that we make keeps each group on one side.

        Returns:
            One row per image.

        Example:
            >>> import coma_torch as coma
            >>> images = coma.load_orl().gallery[:3].images()
            >>> coma.Faces.from_images(images, ["Ann", "Bob", "Cy"], eyes=[[27, 51], [62, 51]])
            Faces(3 rows, 3 people, 3 with eyes)
        """
        sources: list[Source] = list(as_images(images))
        count = len(sources)
        origins = [f"Image {i}" for i in range(count)]
        marks = numbers_per_image(eyes, count, "eyes", shapes=[(2, 2), (5, 2)])
        boxes = numbers_per_image(boxes, count, "boxes", shapes=[(4,)])
        names = [clean_name(name) for name in text_per_image(identities, count, "identities")]
        sides = text_per_image(splits, count, "splits")
        if splits is not None:
            require(set(sides) <= set(SPLITS), f"Each split must be one of {', '.join(SPLITS)}.")
        refuse(mark_problems(marks, boxes, origins) + case_problems(names, origins))
        return Faces(sources, names, marks, boxes, sides, text_per_image(groups, count, "groups"), origins)

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"Faces({len(self)} rows, {len(self.people)} people, {int(self.marked.sum())} with eyes)"

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> "Faces":
        rows = _row_numbers(index, len(self))
        lists: dict[str, Any] = {}
        for name in _ROW_LISTS:
            column = getattr(self, name)
            lists[name] = [column[row] for row in rows]
        return replace(self, marks=self.marks[rows], boxes=self.boxes[rows], **lists)

    def followed_by(self, other: "Faces") -> "Faces":
        """Join two lists.

        Args:
            other: The rows to put after these.

        Returns:
            All rows, with the notes of both. Marks that one list lacks are NaN.
        """
        lists: dict[str, Any] = {name: getattr(self, name) + getattr(other, name) for name in _ROW_LISTS}
        mark_count = max(self.marks.shape[1], other.marks.shape[1])
        marks = torch.cat([pad_marks(self.marks, mark_count), pad_marks(other.marks, mark_count)])
        boxes = torch.cat([self.boxes, other.boxes])
        return replace(self, marks=marks, boxes=boxes, **lists).noting(*other.notes)

    @property
    def eyes(self) -> Tensor:
        """(N, 2, 2) x and y of the eye on the image's left, and of the other; NaN where not given."""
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
        """Number the rows' identities.

        Args:
            people: The names to number by, such as a gallery's `people`.

        Returns:
            (N,) each row's position in `people`, or -1.
        """
        position = {name: i for i, name in enumerate(people)}
        return torch.tensor([position.get(name, -1) for name in self.identities], dtype=torch.long)

    def require_identities(self, role: str) -> None:
        """Raise an `InputError` if there are no rows, or if any names nobody.

        Args:
            role: What the message calls these faces, such as "gallery".
        """
        hint = "Give an identity column, or one sub-folder per person."
        require(len(self), f"There are no {role} faces.")
        require(any(self.identities), f"{self.origins[0]}: the {role} faces have no identities. {hint}")
        unnamed = [origin for origin, name in zip(self.origins, self.identities, strict=True) if not name]
        refuse([f"{origin}: this {role} face has no identity. {hint}" for origin in unnamed])

    def noting(self, *notes: str) -> "Faces":
        """Record what was decided for the user.

        Args:
            notes: Sentences for the report. One that is there already is not repeated.

        Returns:
            The same rows with these notes too.
        """
        return replace(self, notes=tuple(dict.fromkeys(self.notes + notes)))

    @cached_property
    def split(self) -> "Faces":
        """These faces if they have a split, else with a seeded one (in which enrolled rows also train)."""
        if any(self.splits):
            return self
        self.require_identities("listed")
        file_names = [source.name if isinstance(source, Path) else "" for source in self.sources]
        fingerprints = self.fingerprints()
        digests = fingerprints[:, DIGEST].tolist()
        photos = photo_numbers(fingerprints).tolist()
        rows, sides = seeded_split(self.identities, file_names, self.groups, digests, photos, self.seed)
        counts = ", ".join(f"{sides.count(side)} {side}" for side in SPLITS)
        note = f"No split was given, so one was made with seed {self.seed}: {counts}."
        return replace(self[rows], splits=sides, split_is_drawn=True).noting(note)

    def _side(self, side: str) -> "Faces":
        rows = [row for row, own_side in enumerate(self.split.splits) if own_side == side]
        return self.split[rows]

    @property
    def train(self) -> "Faces":
        """The rows to fit on. If there are none, a fit uses the gallery."""
        train = self._side("train")
        if len(train):
            return train
        note = "There are no train rows, so the gallery was used for fitting."
        return replace(train, stand_in=self.gallery.noting(note))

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
        """Decode every image once. One `InputError` lists all unreadable ones, and all marks outside their image.

        Returns:
            Each image's `width`, `height` and size in `bytes`.
        """
        found = self.store.facts(self.sources)
        unknown = (torch.nan, torch.nan)
        sizes = [(image.width, image.height) if isinstance(image, Facts) else unknown for image in found]
        outside = outside_problems(self.eyes, self.boxes, torch.tensor(sizes).reshape(-1, 2), self.origins)
        refuse(unreadable_problems(found, self.sources, self.origins) + outside)
        return [image for image in found if isinstance(image, Facts)]

    def fingerprints(self) -> Tensor:
        """What a model stores of its training faces, to know their copies by.

        Returns:
            (N, FINGERPRINT_LENGTH) int64 hashes of each photo, with the face's place in it.
        """
        facts = self.inspect()
        table = np.zeros((len(self), FINGERPRINT_LENGTH), np.int64)
        if not facts:
            return torch.from_numpy(table)
        eyes = torch.where(self.marked[:, None, None], self.eyes, eyes_from_boxes(self.boxes))
        place = torch.cat([eyes.mean(1), eye_distance(eyes)[:, None]], dim=1)
        hashes = self.store.hashes(self.sources)
        sketches = b"".join(image.sketch for image in hashes)
        table[:, DIGEST] = [image.digest for image in hashes]
        table[:, PLACE] = place.nan_to_num(0).round().numpy()
        table[:, PHOTO_SIZE] = [(image.width, image.height) for image in facts]
        table[:, SKETCH_WORDS] = np.frombuffer(sketches, "<i8").reshape(len(self), -1)
        return torch.from_numpy(table)

    def rough_boxes(self) -> Tensor:
        """Boxes to start an aligner from.

        Returns:
            (N, 4) each row's box, else the one that its eyes imply, else NaN.
        """
        return torch.where(self.boxes.isnan(), boxes_from_eyes(self.eyes), self.boxes)

    def images(self) -> list[Tensor]:
        """Decode all rows at once. For a large set, use `stream`.

        Returns:
            A (1 or 3, H, W) tensor per row: uint8, or floats in 0..1.
        """
        return self.store.images(self.sources)

    def chunks(self, length: int = STREAMED_IMAGES) -> list[slice]:
        """Cut the rows into runs whose images fit in memory together.

        Args:
            length: The most rows in a run. Runs are shorter where the images are large.

        Returns:
            Slices that cover all rows in order.
        """
        runs = []
        start = 0
        run_bytes = 0
        for row, facts in enumerate(self.inspect()):
            is_full = row - start == length or run_bytes + facts.bytes > STREAMED_BYTES
            if is_full and row > start:
                runs.append(slice(start, row))
                start = row
                run_bytes = 0
            run_bytes += facts.bytes
        if len(self):
            runs.append(slice(start, len(self)))
        return runs

    def stream(self, chunks: Sequence[slice]) -> Iterator[tuple[slice, list[Tensor]]]:
        """Decode run after run. The next one is decoded while the caller works.

        Args:
            chunks: Runs of rows, as `chunks()` gives them.

        Yields:
            Each chunk, and its images as `images` gives them.
        """
        with ThreadPoolExecutor(1) as pool:
            prefetched: Future[list[Tensor]] | None = None
            for position, chunk in enumerate(chunks):
                images = prefetched.result() if prefetched else self.store.images(self.sources[chunk])
                if position + 1 < len(chunks):
                    next_chunk = chunks[position + 1]
                    prefetched = pool.submit(self.store.images, self.sources[next_chunk])
                yield chunk, images


def _row_numbers(index: int | slice | Sequence[int] | Tensor, count: int) -> list[int]:
    if isinstance(index, int):
        return [range(count)[index]]
    if isinstance(index, slice):
        return list(range(count)[index])
    chosen = torch.as_tensor(index)
    if chosen.dtype == torch.bool:
        chosen = chosen.nonzero()[:, 0]
    return chosen.tolist()
