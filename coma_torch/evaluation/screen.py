"""An exact short cut to rank-1 decisions for linear recognizers.

The cosine's normalisation is the same for every gallery face, so their order is that of one dot product
each with the crop itself. One rival who beats the probe's own person proves a miss. A few likely rivals
cost a fiftieth of the full projection, which then runs only where none of them wins.
"""

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import ranks
from coma_torch.geometry.view import View
from coma_torch.ops.subspace import project
from coma_torch.recognition.gallery import Enrolled
from coma_torch.recognition.subspace import Subspace

PILOT = 8
"""Settings that are scored in full first, to find each probe's rivals."""

CROPS = 576
"""Crops per step. They are written and read several times, so they should stay in the cache."""

_CANDIDATES = 8  # per probe: its own gallery faces, then rivals
_CLEAR = 1e-3  # a rival must win by this share of the scores' size, which is far above rounding
_BATCH = 1024  # undecided crops are collected until their product runs at full speed


def pays(model: Subspace, enrolled: Enrolled, own: Tensor, pilot_ranks: Tensor) -> bool:
    """Whether the misses are common enough, and the full product dear enough, to gain from screening."""
    dimensions, length = model.directions.shape
    saved = float((pilot_ranks > 1).float().mean()) * dimensions * (length + len(enrolled.person))
    most_own = int(torch.bincount(enrolled.person)[own].max())
    return saved > 16 * _CANDIDATES * length and len(enrolled.person) > _CANDIDATES and most_own <= _CANDIDATES // 2


def screened_hits(model: Subspace, enrolled: Enrolled, own: Tensor, pilot: Tensor, views: list[View]) -> Tensor:
    """(S, N) whether each probe is first at the views' settings, given (pilot, N, G) scores at other settings."""
    is_own = enrolled.person == own[:, None]
    chosen = (pilot.mean(0) + 4 * is_own).topk(_CANDIDATES).indices
    entries, is_own = enrolled.entries[:, 0][chosen], is_own.gather(1, chosen)[..., None]
    vectors, bias = entries @ model.directions, entries @ model.bias[:, None]

    hits = torch.zeros(sum(view.shape[0] for view in views) * len(own), dtype=torch.bool)
    waiting = torch.empty(_BATCH + views[0].shape[0] * len(own), model.directions.shape[1])
    places, start, count = [], 0, 0
    for view in views:
        crops = model.describe(view)
        scores = torch.baddbmm(bias, vectors, crops.permute(1, 2, 0))  # (N, candidates, S)
        lead = scores.masked_fill(is_own, -torch.inf).amax(1) - scores.masked_fill(~is_own, -torch.inf).amax(1)
        undecided = (lead <= _CLEAR * scores.abs().amax(1)).T.flatten().nonzero()[:, 0]
        torch.index_select(crops.flatten(0, 1), 0, undecided, out=waiting[count : count + len(undecided)])
        places.append(undecided + start)
        start, count = start + crops[..., 0].numel(), count + len(undecided)
        if count >= _BATCH or (count and view is views[-1]):
            rows = torch.cat(places)
            full = project(model.features(waiting[:count]), enrolled.entries[:, 0])
            hits[rows] = ranks(enrolled.by_person(full), own[rows % len(own)]) == 1
            places, count = [], 0
    return hits.view(-1, len(own))
