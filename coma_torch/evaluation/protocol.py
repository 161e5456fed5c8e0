"""Which probes a sweep may score, and against whom."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from coma_torch.data.copies.search import first_copies
from coma_torch.data.faces import Faces
from coma_torch.data.readers.pairs import Pairs
from coma_torch.detection.roles import with_marks, without_faceless
from coma_torch.models.fingerprints import PHOTO_SIZE
from coma_torch.runtime.errors import require

Task = Literal["identification", "pairs", "drift"]

# Round numbers. Each setting keeps 200 false accepts at a rate of 0.1%, unless the sweep's scores would pass 200 MB.
_IMPOSTOR_TRIALS = 200_000  # per setting
_IMPOSTOR_SCORES = 50_000_000  # per sweep
_NAMED_ROWS = 10  # per note, so that it fits a few lines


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

    task: Task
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
        gallery_notes = self.gallery.notes if self.gallery else ()
        return tuple(dict.fromkeys(gallery_notes + self.probe.notes))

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
        probes = len(self.own)
        if self.task != "identification":
            return torch.empty(probes, 0, dtype=torch.long)
        others = self.people - 1
        trials = min(_IMPOSTOR_TRIALS, _IMPOSTOR_SCORES // settings)
        count = min(others, max(1, trials // probes))

        # Each probe takes a run of one shuffled list of the steps that lead from its own person to another.
        generator = torch.Generator().manual_seed(seed)
        steps = 1 + torch.randperm(others, generator=generator)
        start = torch.randint(others, (probes, 1), generator=generator)
        taken = (start + torch.arange(count)) % others
        return (self.own[:, None] + steps[taken]) % self.people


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
    if isinstance(gallery, Faces) and gallery.split_is_drawn and probe:
        gallery = without_faceless(gallery, device, progress)
    protocol = _checked(gallery, probe, trained_on)
    if sample is not None:
        require(sample >= 1, "A sample must hold one probe or more.")
        order = torch.randperm(len(protocol.probe), generator=torch.Generator().manual_seed(seed))
        protocol = protocol.keep(order < sample, "were not sampled")
    if protocol.task == "pairs":
        return _pairs_with_eyes(protocol, device, progress)

    if protocol.gallery:
        protocol = replace(protocol, gallery=with_marks(protocol.gallery, "gallery", device, progress))
    probe = with_marks(protocol.probe, "probe", device, progress)
    require(probe.marked.any(), f"{probe.origins[0]}: no face was found in any probe image.")
    protocol = replace(protocol, probe=probe)
    if protocol.task == "drift":
        return protocol.keep(probe.marked, "show no face")
    return protocol


def _checked(gallery: Faces | Pairs | None, probe: Faces | None, trained_on: Sequence[Tensor]) -> Protocol:
    """The task that the arguments ask for, with the probes that it may score."""
    if isinstance(gallery, Pairs):
        require(probe is None, "Pairs bring their own probes.")
        return _pairs(gallery, trained_on)
    require(probe, "There are no probes. Mark some rows as probe, or give each person two images.")
    assert probe is not None
    if gallery is None:
        return _drift(probe)
    return _identification(gallery, probe, trained_on)


def _drift(probe: Faces) -> Protocol:
    nobody = torch.zeros(len(probe), dtype=torch.long)
    genuine = torch.ones(len(probe), dtype=torch.bool)
    protocol = Protocol("drift", None, probe, person=torch.empty(0), own=nobody, same=genuine)
    return _without_copies(protocol, [])


def _identification(gallery: Faces, probe: Faces, trained_on: Sequence[Tensor]) -> Protocol:
    gallery.require_identities("gallery")
    probe.require_identities("probe")
    people = gallery.people
    require(len(people) >= 2, f"{gallery.origins[0]}: the gallery holds one person, so every probe would be right.")
    genuine = torch.ones(len(probe), dtype=torch.bool)
    protocol = Protocol(
        "identification", gallery, probe, person=gallery.labels(people), own=probe.labels(people), same=genuine
    )
    protocol = protocol.keep(protocol.own >= 0, "show people who are not enrolled")
    return _without_copies(protocol, [*trained_on, gallery.fingerprints()])


def _without_copies(protocol: Protocol, known: Sequence[Tensor]) -> Protocol:
    """Leave out the probes that are copies of known faces, and keep only the largest copy of each other probe."""
    fingerprints = protocol.probe.fingerprints()
    original = _originals(fingerprints, known)
    is_new = original >= 0
    protocol = protocol.keep(is_new, "are also in the gallery or the training set", name_rows=True)
    trials = list(zip(original[is_new].tolist(), protocol.probe.identities, strict=True))
    pixels = fingerprints[is_new, PHOTO_SIZE].prod(1)
    return protocol.keep(_once_each(trials, pixels), "are copies of other probes", name_rows=True)


def _originals(fingerprints: Tensor, known: Sequence[Tensor]) -> Tensor:
    """(N,) the row of each face's first copy. It is negative where that is one of the known faces."""
    known_count = sum(map(len, known))
    first = first_copies(torch.cat([*known, fingerprints]))
    return first[known_count:] - known_count


def _once_each(trials: Sequence[Hashable], pixels: Tensor) -> Tensor:
    """(N,) marks one row of each distinct trial: the one with the most pixels, and the first of those."""
    chosen: dict[Hashable, int] = {}
    for row in pixels.argsort(descending=True, stable=True).tolist():
        chosen.setdefault(trials[row], row)
    kept = torch.zeros(len(trials), dtype=torch.bool)
    kept[list(chosen.values())] = True
    return kept


class _Pool(NamedTuple):
    """The distinct rows of both sides of N pairs, and the (N,) positions among them of each side."""

    faces: Faces
    first: Tensor
    second: Tensor


def _pooled(first: Faces, second: Faces) -> _Pool:
    both = first.followed_by(second)
    places = torch.cat([both.marks.flatten(1), both.boxes], 1).numpy()
    keys = zip(both.sources, both.identities, map(bytes, places), strict=True)
    first_rows: dict[Hashable, int] = {}
    rows = torch.tensor([first_rows.setdefault(key, row) for row, key in enumerate(keys)])
    distinct, positions = rows.unique(return_inverse=True)
    return _Pool(both[distinct], *positions.view(2, -1))


def _pairs(pairs: Pairs, trained_on: Sequence[Tensor]) -> Protocol:
    """The pairs that are trials of their own. Until eyes are found, the gallery holds every pair's first side."""
    pool = _pooled(pairs.first, pairs.second)
    fingerprints = pool.faces.fingerprints()
    original = _originals(fingerprints, trained_on)
    first = original[pool.first]
    second = original[pool.second]
    photo_pixels = fingerprints[:, PHOTO_SIZE].prod(1)
    pair_pixels = photo_pixels[pool.first] + photo_pixels[pool.second]
    trials = list(zip(first.tolist(), second.tolist(), pairs.same.tolist(), strict=True))

    kept_by_reason = {
        "are also in the training set": second >= 0,
        "are copies of the other photo in their pair": ~pairs.same | (first != second),
        "repeat another pair": _once_each(trials, pair_pixels),
    }
    rows = torch.arange(len(pairs.same))
    protocol = Protocol("pairs", pairs.first, pairs.second, person=rows, own=rows, same=pairs.same)
    for why, kept in kept_by_reason.items():
        protocol = protocol.keep(kept[protocol.own], why, name_rows=True)
    return protocol


def _pairs_with_eyes(protocol: Protocol, device: torch.device, progress: bool) -> Protocol:
    """Search each photo once, as a probe. A pair with no face on either side becomes a probe with no face."""
    assert protocol.gallery is not None
    pool = _pooled(protocol.gallery[protocol.own], protocol.probe)
    faces = with_marks(pool.faces, "probe", device, progress)
    usable = faces.marked[pool.first] & faces.marked[pool.second]
    require(usable.any(), f"{faces.origins[0]}: there is no pair in which a face was found on both sides.")
    gallery = faces[pool.first[usable]]
    probe = faces[pool.second]
    if not usable.all():
        note = f"{int((~usable).sum())} of {len(usable)} pairs lack a face on one side, and are never accepted."
        probe = replace(probe, marks=probe.marks.masked_fill(~usable[:, None, None], torch.nan))
        probe = probe.noting(note)
    own = (usable.cumsum(0) - 1).clamp(min=0)  # any row will do for a pair that is not scored
    return Protocol("pairs", gallery, probe, person=torch.arange(len(gallery)), own=own, same=protocol.same)
