"""Which probes a sweep may score, and against whom."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coma_torch.data.copies.search import first_copies
from coma_torch.data.faces import Faces
from coma_torch.data.readers.pairs import Pairs
from coma_torch.detection.roles import with_marks
from coma_torch.models.fingerprints import PHOTO_SIZE
from coma_torch.runtime.errors import require

_IMPOSTOR_TRIALS = 200_000  # per setting
_IMPOSTOR_SCORES = 50_000_000  # per sweep
_NAMED_ROWS = 10  # per note


@dataclass(frozen=True)
class Protocol:
    """Checked faces, ready to score.

    Attributes:
        task: "identification", "pairs" or "drift".
        gallery: None for drift.
        person: (G,) each gallery face's person.
        own: (N,) each probe's person in the gallery.
        same: (N,) whether that is a genuine trial. Only pairs have others.
    """

    task: str
    gallery: Faces | None
    probe: Faces
    person: Tensor
    own: Tensor
    same: Tensor

    @property
    def people(self) -> int:
        """How many are enrolled."""
        return int(self.person.max()) + 1 if len(self.person) else 0

    @property
    def notes(self) -> tuple[str, ...]:
        """What was decided about the gallery and the probes."""
        return tuple(dict.fromkeys((self.gallery.notes if self.gallery else ()) + self.probe.notes))

    def keep(self, kept: Tensor, why: str, name_rows: bool = False) -> "Protocol":
        """Leave out the other probes, and say so."""
        if kept.all():
            return self
        dropped = (~kept).nonzero()[:, 0].tolist()
        named = list(dict.fromkeys(self.probe.origins[row] for row in dropped))[:_NAMED_ROWS]
        require(kept.any(), f"{named[0]}: no probe is left to score, since all {len(kept)} {why}.")
        note = f"{len(dropped)} of {len(kept)} probes {why}, and were left out."
        if name_rows:
            note += "\n" + "; ".join(named)
        return replace(self, probe=self.probe[kept].noting(note), own=self.own[kept], same=self.same[kept])

    def impostors(self, settings: int, seed: int) -> Tensor:
        """(N, M) the other people whom each probe claims to be: all of them, or a seeded sample if that is too many."""
        probes, others = len(self.own), self.people - 1 if self.task == "identification" else 0
        count = min(others, max(1, min(_IMPOSTOR_TRIALS, _IMPOSTOR_SCORES // settings) // probes))
        if not count:
            return torch.empty(probes, 0, dtype=torch.long)
        generator = torch.Generator().manual_seed(seed)
        order, start = (
            torch.randperm(others, generator=generator),
            torch.randint(others, (probes, 1), generator=generator),
        )
        return (self.own[:, None] + 1 + order[(start + torch.arange(count)) % others]) % self.people


def prepare(
    gallery: Faces | Pairs | None,
    probe: Faces | None,
    trained_on: Sequence[Tensor],
    device: torch.device,
    *,
    sample: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Protocol:
    """Check the faces, leave out probes that would flatter or cannot be ranked, and find missing eyes."""
    if isinstance(gallery, Pairs):
        require(probe is None, "Pairs bring their own probes.")
        protocol = _pairs(gallery, trained_on)
    else:
        require(
            probe is not None and len(probe),
            "There are no probes. Mark some rows as probe, or give each person two images.",
        )
        assert probe is not None
        protocol = _drift(probe) if gallery is None else _identification(gallery, probe, trained_on)
    if sample is not None:
        require(sample >= 1, "A sample must hold one probe or more.")
        order = torch.randperm(len(protocol.probe), generator=torch.Generator().manual_seed(seed))
        protocol = protocol.keep(order < sample, "were not sampled")
    if protocol.task == "pairs":
        return _pairs_with_eyes(protocol, device, progress)
    enrolled = with_marks(protocol.gallery, "gallery", device, progress) if protocol.gallery else None
    protocol = replace(protocol, gallery=enrolled, probe=with_marks(protocol.probe, "probe", device, progress))
    require(protocol.probe.marked.any(), f"{protocol.probe.origins[0]}: no face was found in any probe image.")
    return protocol.keep(protocol.probe.marked, "show no face") if protocol.task == "drift" else protocol


def _drift(probe: Faces) -> Protocol:
    nobody = torch.zeros(len(probe), dtype=torch.long)
    protocol = Protocol("drift", None, probe, torch.empty(0), nobody, torch.ones(len(probe), dtype=torch.bool))
    return _without_copies(protocol, [])


def _identification(gallery: Faces, probe: Faces, trained_on: Sequence[Tensor]) -> Protocol:
    gallery.require_identities("gallery")
    probe.require_identities("probe")
    people = gallery.people
    require(len(people) >= 2, f"{gallery.origins[0]}: the gallery holds one person, so every probe would be right.")
    genuine = torch.ones(len(probe), dtype=torch.bool)
    protocol = Protocol("identification", gallery, probe, gallery.labels(people), probe.labels(people), genuine)
    protocol = protocol.keep(protocol.own >= 0, "show people who are not enrolled")
    return _without_copies(protocol, [*trained_on, gallery.fingerprints()])


def _without_copies(protocol: Protocol, known: Sequence[Tensor]) -> Protocol:
    """Leave out the probes that are copies of known faces, and keep only the largest copy of each other probe."""
    probes = protocol.probe.fingerprints()
    known_count = sum(map(len, known))
    face = first_copies(torch.cat([*known, probes]))[known_count:]
    fresh = face >= known_count
    protocol = protocol.keep(fresh, "are also in the gallery or the training set", name_rows=True)
    trials = list(zip(face[fresh].tolist(), protocol.probe.identities, strict=True))
    pixels = probes[fresh, PHOTO_SIZE].prod(1)
    return protocol.keep(_once_each(trials, pixels), "are copies of other probes", name_rows=True)


def _once_each(trials: Sequence[Hashable], pixels: Tensor) -> Tensor:
    """(N,) marks one row of each distinct trial: the one with the most pixels, and the first of those."""
    chosen: dict[Hashable, int] = {}
    for row in pixels.argsort(descending=True, stable=True).tolist():
        chosen.setdefault(trials[row], row)
    kept = torch.zeros(len(trials), dtype=torch.bool)
    kept[list(chosen.values())] = True
    return kept


def _pairs(pairs: Pairs, trained_on: Sequence[Tensor]) -> Protocol:
    """The pairs that are trials of their own. Until eyes are found, the gallery holds every pair's first side."""
    faces, sides = _pooled(pairs.first, pairs.second)
    fingerprints = faces.fingerprints()
    known_count = sum(map(len, trained_on))
    first, second = first_copies(torch.cat([*trained_on, fingerprints]))[known_count:][sides]
    pixels = fingerprints[:, PHOTO_SIZE].prod(1)[sides].sum(0)
    trials = list(zip(first.tolist(), second.tolist(), pairs.same.tolist(), strict=True))
    rows = torch.arange(len(pairs.same))
    protocol = Protocol("pairs", pairs.first, pairs.second, rows, rows, pairs.same)
    for kept, why in (
        (second >= known_count, "are also in the training set"),
        (~pairs.same | (first != second), "are copies of the other photo in their pair"),
        (_once_each(trials, pixels), "repeat another pair"),
    ):
        protocol = protocol.keep(kept[protocol.own], why, name_rows=True)
    return protocol


def _pairs_with_eyes(protocol: Protocol, device: torch.device, progress: bool) -> Protocol:
    """Search each photo once, as a probe. A pair with no face on either side becomes a probe with no face."""
    assert protocol.gallery is not None
    faces, sides = _pooled(protocol.gallery[protocol.own], protocol.probe)
    faces = with_marks(faces, "probe", device, progress)
    usable = faces.marked[sides].all(0)
    require(usable.any(), f"{faces.origins[0]}: there is no pair in which a face was found on both sides.")
    gallery = faces[sides[0, usable]]
    probe = faces[sides[1]]
    if not usable.all():
        note = f"{int((~usable).sum())} of {len(usable)} pairs lack a face on one side, and are never accepted."
        probe = replace(probe, marks=probe.marks.masked_fill(~usable[:, None, None], torch.nan))
        probe = probe.noting(note)
    own = (usable.cumsum(0) - 1).clamp(min=0)
    return Protocol("pairs", gallery, probe, torch.arange(len(gallery)), own, protocol.same)


def _pooled(first: Faces, second: Faces) -> tuple[Faces, Tensor]:
    """The distinct rows of both sides, and the (2, N) position among them of each pair's two rows."""
    both = first.followed_by(second)
    places = torch.cat([both.marks.flatten(1), both.boxes], 1).numpy()
    keys = zip(both.sources, both.identities, map(bytes, places), strict=True)
    first_rows: dict[Hashable, int] = {}
    rows = torch.tensor([first_rows.setdefault(key, row) for row, key in enumerate(keys)])
    distinct, positions = rows.unique(return_inverse=True)
    return both[distinct], positions.view(2, -1)
