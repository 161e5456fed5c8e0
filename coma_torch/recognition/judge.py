"""Turning a probe's cosines against a gallery into a verdict."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.devices import download, upload
from coma_torch.geometry.frames import eye_distance
from coma_torch.recognition import strangers
from coma_torch.recognition.base import TIE, Recognizer, best_entries
from coma_torch.recognition.remedies import PerturbedGallery

_SHARP_WIDTH = 45.0  # a face this wide needs no blurred gallery entry
_PSEUDO_PROBES = 128


class Verdicts(NamedTuple):
    """Per probe: its best gallery face, that face's score and cosine, and whether no other person ties with it."""

    best: Tensor
    score: Tensor
    similarity: Tensor
    clear: Tensor


class Judge:
    """Scores against one state of a gallery, in spreads above a stranger's.

    Args:
        entries: (K, G, D).
        names: The person of each of the G faces.
        rehearsed: The strangers' mean and spread from `strangers.rehearse`. If empty, the entries show them.
    """

    def __init__(self, recognizer: Recognizer, entries: Tensor, names: Sequence[str], rehearsed: Tensor) -> None:
        self.recognizer, self.entries, self.rehearsed = recognizer, entries, rehearsed
        position = {name: i for i, name in enumerate(dict.fromkeys(names))}
        self.person, self.people = upload([position[name] for name in names], entries.device), len(position)
        self.widths = [_SHARP_WIDTH, *(recognizer.widths if isinstance(recognizer, PerturbedGallery) else ())]
        self._levels: dict[int, strangers.Level | None] = {}

    def __call__(self, cosines: Tensor, eyes: Tensor) -> Verdicts:
        """From (N, G) cosines and the probes' (N, 2, 2) eyes, whose distance picks the level."""
        sharpness = (2 * eye_distance(eyes)[:, None] / torch.tensor(self.widths)).log().abs().argmin(1)
        scores = cosines.clone()
        for kind in sharpness.unique().tolist():
            if level := self.level(kind):
                rows = upload((sharpness == kind).nonzero()[:, 0], cosines.device)
                scores[rows] = strangers.standard_scores(cosines[rows], level, self.person, self.people)
        score, best = scores.max(1, keepdim=True)
        similarity = cosines.gather(1, best)
        tied = ((cosines - similarity).abs() < TIE) & (scores >= score - 1e-3) & (self.person != self.person[best])
        return Verdicts(*download(best[:, 0], score[:, 0], similarity[:, 0], ~tied.any(1)))

    def level(self, kind: int = 0) -> strangers.Level | None:
        """The strangers' level for probes of one of `widths`. None if the gallery cannot show it."""
        if kind not in self._levels:
            self._levels[kind] = self._rehearsed_level() if len(self.rehearsed) else self._own_level(kind)
        return self._levels[kind]

    def _rehearsed_level(self) -> strangers.Level | None:
        mean, spread = self.rehearsed.tolist()
        return strangers.Level(mean, spread, self.rehearsed.new_zeros(())) if math.isfinite(mean) else None

    def _own_level(self, kind: int) -> strangers.Level | None:
        """Some enrolled faces stand in for probes. Their blurred entries are the last ones."""
        rows = slice(None, None, -(-len(self.person) // _PSEUDO_PROBES))
        probes = self.entries[kind - len(self.widths) if kind else 0, rows]
        cosines = best_entries(probes, self.entries.transpose(0, 1))
        prior = strangers.SHIPPED_PRIOR if self.recognizer.shipped else None
        return strangers.level_of(cosines, self.person[rows, None] != self.person, self.people, prior)
