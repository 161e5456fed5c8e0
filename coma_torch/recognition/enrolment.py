"""Enrolling faces, and scoring probes against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.view import Stage
from coma_torch.recognition.base import Probes, Recognizer
from coma_torch.recognition.chunks import faces_per_chunk
from coma_torch.runtime.batching import ENROLLED_FACES, chunk_length
from coma_torch.runtime.devices import full_precision
from coma_torch.runtime.distributed import all_gather, all_reduce_, all_reduce_min, even_length, shard
from coma_torch.runtime.progress import progress_bar

_COPIES_OF_A_CANVAS = 4  # a round allowance for the crops and temporaries that are made of each staged face


@dataclass(frozen=True)
class Enrolled:
    """(K, G, D) entries, and the (G,) position of each face's person among `count` people."""

    entries: Tensor
    person: Tensor
    count: int

    @cached_property
    def _one_each(self) -> bool:
        """Whether face i is person i, so that the scores by face are those by person."""
        if len(self.person) != self.count:
            return False
        return torch.equal(self.person.cpu(), torch.arange(self.count))

    def by_person(self, scores: Tensor) -> Tensor:
        """(..., G) scores -> (..., people): each person's best image counts."""
        if self._one_each:
            return scores
        best = scores.new_full((*scores.shape[:-1], self.count), -torch.inf)
        return best.scatter_reduce_(-1, self.person.expand_as(scores), scores, "amax")


def _chunks(faces: Faces, stage: Stage, device: torch.device, gallery_size: int = 0) -> Sequence[slice]:
    """This process's chunks. At one setting they can be longer than a sweep's."""
    score_bytes = torch.float32.itemsize * gallery_size
    face_bytes = _COPIES_OF_A_CANVAS * stage.face_bytes + score_bytes
    own_length = chunk_length(face_bytes, device, ENROLLED_FACES.on(device))
    sweep_length = faces_per_chunk(stage, device, len(faces))
    length = all_reduce_min(max(own_length, sweep_length))
    return shard(faces.chunks(even_length(len(faces), length)))


@torch.no_grad()
def enrol(recognizer: Recognizer, faces: Faces, progress: bool = False) -> Tensor:
    """(K, N, D) entries of faces that all have eyes."""
    recognizer.require_fitted()
    stage = recognizer.stage("gallery")
    device = recognizer.device
    chunks = _chunks(faces, stage, device)
    entries = torch.empty(0)
    with progress_bar("Enrolling", len(faces), progress) as bar, full_precision(device):
        for chunk, images in faces.stream(chunks):
            view = stage.view(images, faces.marks[chunk], device)
            chunk_entries = recognizer.enrol(view)
            if not len(entries):
                per_face, _, dimensions = chunk_entries.shape
                entries = chunk_entries.new_zeros(per_face, len(faces), dimensions)
            entries[:, chunk] = chunk_entries
            bar.update(len(images))
    return _join_processes(entries, device)


def _join_processes(entries: Tensor, device: torch.device) -> Tensor:
    """Each process has filled in its own faces and left zeros for the others. One with no chunk has no shape yet."""
    shape = max(all_gather([entries.shape]))
    if not len(entries):
        entries = torch.zeros(shape, device=device)
    return all_reduce_(entries)


def read_probes(recognizer: Recognizer, faces: Faces, gallery_size: int, progress: bool = False) -> Iterator[Probes]:
    """This process's chunks of faces as probes, in lengths that leave room for their scores against the gallery."""
    device = recognizer.device
    stage = recognizer.stage("probe")
    chunks = _chunks(faces, stage, device, gallery_size)
    with progress_bar("Naming", len(faces), progress) as bar, full_precision(device):
        for chunk, images in faces.stream(chunks):
            view = stage.view(images, faces.marks[chunk], device)
            yield recognizer.read(view)
            bar.update(len(images))
