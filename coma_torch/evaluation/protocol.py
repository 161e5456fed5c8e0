"""Which probes a sweep may score, and against whom."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coma_torch.alignment.marking import with_eyes
from coma_torch.data.faces import Faces, seen_before
from coma_torch.data.pairs import Pairs
from coma_torch.errors import require

_IMPOSTOR_TRIALS = 200_000  # per setting
_IMPOSTOR_SCORES = 50_000_000  # per sweep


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
        first = [self.probe.origins[i] for i in (~kept).nonzero()[:10, 0].tolist()]
        require(kept.any(), f"{first[0]}: no probe is left to score, since all {len(kept)} {why}.")
        note = (
            f"{int((~kept).sum())} of {len(kept)} probes {why}, and were left out."
            + ("\n" + "; ".join(first)) * name_rows
        )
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
        rows = torch.arange(len(gallery.same))
        protocol = Protocol("pairs", gallery.first, gallery.second, rows, rows, gallery.same)
    else:
        require(
            probe is not None and len(probe),
            "There are no probes. Mark some rows as probe, or give each person two images.",
        )
        assert probe is not None
        everyone = torch.ones(len(probe), dtype=torch.bool)
        if gallery is None:
            protocol = Protocol(
                "drift", None, probe, torch.empty(0), torch.zeros(len(probe), dtype=torch.long), everyone
            )
        else:
            gallery.require_identities("gallery")
            probe.require_identities("probe")
            people = gallery.people
            require(
                len(people) >= 2, f"{gallery.origins[0]}: the gallery holds one person, so every probe would be right."
            )
            protocol = Protocol(
                "identification", gallery, probe, gallery.labels(people), probe.labels(people), everyone
            )
            protocol = protocol.keep(protocol.own >= 0, "show people who are not enrolled")
    if protocol.task != "drift":
        known = [*trained_on, *([gallery.fingerprints()] if isinstance(gallery, Faces) else [])]
        leaked = seen_before(protocol.probe.fingerprints(), torch.cat(known))
        protocol = protocol.keep(~leaked, "are also in the gallery or the training set", name_rows=True)
    if sample is not None:
        require(sample >= 1, "A sample must hold one probe or more.")
        order = torch.randperm(len(protocol.probe), generator=torch.Generator().manual_seed(seed))
        protocol = protocol.keep(order < sample, "were not sampled")
    enrolled = with_eyes(protocol.gallery, "gallery", device, progress) if protocol.gallery else None
    protocol = replace(protocol, gallery=enrolled, probe=with_eyes(protocol.probe, "probe", device, progress))
    require(protocol.probe.marked.any(), f"{protocol.probe.origins[0]}: no face was found in any probe image.")
    return protocol.keep(protocol.probe.marked, "show no face") if protocol.task == "drift" else protocol
