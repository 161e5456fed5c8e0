"""A short cut to the rank-1 decisions of a linear recognizer on the CPU.

The cosine's normalisation is the same for every gallery face, so their order is that of one dot product each
with the crop itself. Three sieves follow each other, and each passes on what it cannot decide:

1. Where misses are common, a few likely rivals. One who beats the probe's own person proves a miss.
2. All gallery faces, in 8-bit integers. A lead of many times the rounding error decides either way.
3. The recognizer's own float32 path.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import ranks
from coma_torch.evaluation.sweeps.screening.quantised import QuantisedProjection
from coma_torch.geometry.view import View
from coma_torch.ops.pca_lda import project
from coma_torch.recognition.chunks import settings_per_step
from coma_torch.recognition.classical.subspace import Subspace
from coma_torch.recognition.enrolment import Enrolled
from coma_torch.runtime.batching import chunk_length

_PILOT = 4  # settings, evenly spread, that skip the first sieve and show each probe's rivals
_RIVALS = 3
_RIVAL_COST = 16  # a rival, or an own face, takes as long as this many directions
_CLEAR = 1e-4  # of the most that a crop can move a score; far above float32 rounding
_DEVIATIONS = 6.5  # of the integers' error, beyond which a lead stands
_BATCH = 512  # crops, from which a product runs at full speed


class Screen:
    """The sieves for one recognizer and one gallery."""

    def __init__(self, model: Subspace, enrolled: Enrolled) -> None:
        self.model, self.enrolled, self.entries = model, enrolled, enrolled.entries[0]
        (dimensions, length), faces = model.directions.shape, len(self.entries)
        self.cost = min(faces, dimensions * (1 + faces / length) + 16)  # in directions per crop
        self.second = None
        if self.cost == faces:  # a small gallery folds into the directions
            self.first = QuantisedProjection(self.entries @ model.directions, self.entries @ model.bias)
        else:
            self.first = QuantisedProjection(model.directions, model.bias)
            self.second = QuantisedProjection(self.entries, torch.zeros(faces))
        moment = model.directions @ model.directions.T
        self.gain = float(((self.entries @ moment) * self.entries).sum(1).max().sqrt())

    def hits(self, view: View, own: Tensor) -> Tensor:
        """(S, N) whether each probe's (N,) own person is first."""
        settings, faces = view.shape
        hits, owners = torch.zeros(settings * faces, dtype=torch.bool), own.repeat(settings)
        typical, rivals = torch.zeros(faces, len(self.entries)), None

        def decide(crops: Tensor, places: Tensor) -> None:
            scores = project(self.model.features(crops), self.entries)
            hits[places] = ranks(self.enrolled.by_person(scores), owners[places]) == 1

        def sift(crops: Tensor, places: Tensor, pilot: bool = False) -> None:
            scores, margin = self._rough_scores(crops)
            if pilot:
                typical.index_add_(0, places % faces, scores)
            scores, mine = self.enrolled.by_person(scores), owners[places, None]
            lead = scores.gather(1, mine)[:, 0] - scores.scatter_(1, mine, -torch.inf).amax(1)
            hits[places] = lead > 0
            close.add(crops, places, ~(lead.abs() > margin))

        close, unbeaten = (_Queue(work, self.model.directions.shape[1], len(self.entries)) for work in (decide, sift))
        places, in_pilot = torch.arange(settings * faces).view(settings, faces), torch.zeros(settings, dtype=torch.bool)
        if settings >= 6 * _PILOT:
            in_pilot[settings // (2 * _PILOT) :: settings // _PILOT] = True
            sift(self.model.describe(view.settings(in_pilot)).flatten(0, 1), places[in_pilot].flatten(), pilot=True)
            rivals = self._rivals(typical, own, misses=1 - float(hits[places[in_pilot]].float().mean()))
        length = settings_per_step(view, self.model.crop_bytes + len(self.entries))
        for some in (~in_pilot).nonzero()[:, 0].split(length):
            crops = self.model.describe(view.settings(some))
            if rivals:
                unbeaten.add(crops.flatten(0, 1), places[some].flatten(), ~rivals(crops).flatten())
            else:
                sift(crops.flatten(0, 1), places[some].flatten())
        unbeaten.flush()
        close.flush()
        return hits.view(settings, faces)

    def _rivals(self, typical: Tensor, own: Tensor, misses: float) -> Callable[[Tensor], Tensor] | None:
        """If it pays, a test of (S, N, F) crops: does one of the top (N, G) typical scores beat the own person?"""
        is_own = self.enrolled.person == own[:, None]
        count = int(is_own.sum(1).max()) + _RIVALS
        if misses * self.cost < count * _RIVAL_COST:  # which also means that there are enough rivals
            return None
        chosen = typical.masked_fill(is_own, torch.inf).topk(count).indices
        entries, is_own = self.entries[chosen], is_own.gather(1, chosen)[..., None]
        vectors, bias = entries @ self.model.directions, entries @ self.model.bias[:, None]

        def beaten(crops: Tensor) -> Tensor:
            scores = torch.baddbmm(bias, vectors, crops.permute(1, 2, 0))  # (N, count, S)
            lead = scores.masked_fill(is_own, -torch.inf).amax(1) - scores.masked_fill(~is_own, -torch.inf).amax(1)
            return _CLEAR * self.gain < lead.T

        return beaten

    def _rough_scores(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """(R, G) multiples of the cosines of unit-length crops, and the (R,) margin of error of a lead among them."""
        scores, noise = self.first(crops)
        variance = (self.gain * noise) ** 2 + self.first.weight_noise**2
        if self.second:
            length = scores.norm(dim=1)
            scores, noise = self.second(scores)
            variance += noise**2 + (self.second.weight_noise * length) ** 2
        return scores, _DEVIATIONS * (2 * variance).sqrt() + _CLEAR * self.gain


class _Queue:
    """Collects (R, F) crops and their (R,) places, and hands them to `work` in full batches."""

    def __init__(self, work: Callable[[Tensor, Tensor], None], length: int, gallery: int) -> None:
        self.work, self.count = work, 0
        rows = chunk_length(4 * max(length, gallery // 4), torch.device("cpu"), _BATCH)
        self.crops, self.places = torch.empty(rows, length), torch.empty(rows, dtype=torch.long)

    def add(self, crops: Tensor, places: Tensor, wanted: Tensor) -> None:
        rows = wanted.nonzero()[:, 0]
        while len(rows):
            taken, rows = rows.tensor_split([len(self.places) - self.count])
            room = slice(self.count, self.count + len(taken))
            torch.index_select(crops, 0, taken, out=self.crops[room])
            self.places[room], self.count = places[taken], room.stop
            if self.count == len(self.places):
                self.flush()

    def flush(self) -> None:
        if self.count:
            self.work(self.crops[: self.count], self.places[: self.count])
        self.count = 0
