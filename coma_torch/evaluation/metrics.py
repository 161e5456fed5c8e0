"""Ranks and rates."""

from typing import Any

import torch
from torch import Tensor

from coma_torch.recognition.base import TIE
from coma_torch.runtime.errors import require

WORST_RANK = 255


def ranks(scores: Tensor, own: Tensor) -> Tensor:
    """(..., N) uint8 ranks of each probe's own person among (..., N, people) scores. A tie counts against it."""
    genuine = scores.gather(-1, own.expand(scores.shape[:-1])[..., None])
    return torch.ge(scores, genuine - TIE, out=torch.empty_like(scores)).sum(-1).clamp_(1, WORST_RANK).byte()


def overall_rate(rates: Tensor, weights: Tensor) -> Tensor:
    """r* (Shan et al., eq. 2) from (S, ...) rates and (S,) weights that sum to one."""
    return torch.tensordot(weights, rates.to(weights), 1)


def robustness(overall: Tensor, aligned: Tensor) -> Tensor:
    """R = r* / r0 (eq. 3). A recognizer with r0 = 0 has nothing to keep, and gets 0."""
    return torch.where(aligned > 0, overall / aligned, 0)


def robustness_gain(overall: Tensor, aligned: Tensor, their_overall: Tensor, their_aligned: Tensor) -> Tensor:
    """One recognizer's R minus another's."""
    return robustness(overall, aligned) - robustness(their_overall, their_aligned)


def _sorted(scores: Any) -> Tensor:
    scores = torch.as_tensor(scores).flatten().double()
    scores = scores[~scores.isnan()].numpy(force=True)
    require(len(scores), "Verification needs both genuine and impostor scores.")
    scores.sort()
    return torch.from_numpy(scores)


def threshold_at_far(impostor: Any, far: float) -> float:
    """The lowest threshold that at most this share of impostor scores exceeds. NaN scores are ignored."""
    require(0 < far < 1, f"The false-accept rate is {far}. It must lie between 0 and 1.")
    ordered = _sorted(impostor)
    return float(ordered[-1 - min(int(far * len(ordered) + 1e-9), len(ordered) - 1)])


def tar_at_far(genuine: Any, impostor: Any, far: float) -> float:
    """The highest true-accept rate at which the false-accept rate is at most `far`."""
    return float((_sorted(genuine) > threshold_at_far(impostor, far)).double().mean())


def equal_error_rate(genuine: Any, impostor: Any) -> float:
    """Where the ROC curve, with straight lines between its points, has as many false accepts as false rejects."""
    genuine, impostor = _sorted(genuine), _sorted(impostor)
    # The curve bends only where a genuine score lies, so two points per genuine score trace all of it.
    below = [
        torch.stack([torch.searchsorted(s, genuine.unique(), right=r) for r in (False, True)], 1)
        for s in (genuine, impostor)
    ]
    ends = torch.tensor([0.0, 1.0], dtype=torch.float64)
    rejects, passed = (
        torch.cat([ends[:1], b.flatten().double() / len(s), ends[1:]])
        for b, s in zip(below, (genuine, impostor), strict=True)
    )
    gap = rejects - (1 - passed)
    after = int((gap >= 0).nonzero()[0])
    return float(rejects[after - 1].lerp(rejects[after], gap[after - 1] / (gap[after - 1] - gap[after])))
