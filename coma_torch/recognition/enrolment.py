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
from coma_torch.runtime.distributed import all_gather, all_reduce_, all_reduce_min, shard
from coma_torch.runtime.progress import progress_bar


@dataclass(frozen=True)
class Enrolled:
    """(K, G, D) entries, and the (G,) position of each face's person among `count` people."""

    entries: Tensor
    person: Tensor
    count: int

    @cached_property
    def _one_each(self) -> bool:
        return len(self.person) == self.count and torch.equal(self.person.cpu(), torch.arange(self.count))

    def by_person(self, scores: Tensor) -> Tensor:
        """(..., G) scores -> (..., people): each person's best image counts."""
        if self._one_each:
            return scores
        best = scores.new_full((*scores.shape[:-1], self.count), -torch.inf)
        return best.scatter_reduce_(-1, self.person.expand_as(scores), scores, "amax")


def _chunks(faces: Faces, stage: Stage, device: torch.device, gallery: int = 0) -> Sequence[slice]:
    """This process's chunks. At one setting they can be longer than a sweep's."""
    length = chunk_length(4 * (stage.face_bytes + gallery), device, ENROLLED_FACES.on(device))
    return shard(faces.chunks(all_reduce_min(max(length, faces_per_chunk(stage, device, len(faces))))))


@torch.no_grad()
def enrol(recognizer: Recognizer, faces: Faces, progress: bool = False) -> Tensor:
    """(K, N, D) entries of faces that all have eyes."""
    recognizer.require_fitted()
    stage, device = recognizer.stage("gallery"), recognizer.device
    chunks, entries = _chunks(faces, stage, device), torch.empty(0)
    with progress_bar("Enrolling", len(faces), progress) as shown, full_precision(device):
        for chunk, images in faces.stream(chunks):
            part = recognizer.enrol(stage.view(images, faces.marks[chunk], device))
            entries = entries if len(entries) else part.new_zeros(len(part), len(faces), part.shape[2])
            entries[:, chunk] = part
            shown.update(len(images))
    shape = max(all_gather([entries.shape]))  # a process may have had no chunk
    return all_reduce_(entries if len(entries) else torch.zeros(shape, device=device))


def read_probes(recognizer: Recognizer, faces: Faces, gallery_size: int, progress: bool = False) -> Iterator[Probes]:
    """This process's chunks of faces as probes, in lengths that leave room for their scores against the gallery."""
    device = recognizer.device
    stage = recognizer.stage("probe")
    with progress_bar("Naming", len(faces), progress) as shown, full_precision(device):
        for chunk, images in faces.stream(_chunks(faces, stage, device, gallery_size)):
            yield recognizer.read(stage.view(images, faces.marks[chunk], device))
            shown.update(len(images))
