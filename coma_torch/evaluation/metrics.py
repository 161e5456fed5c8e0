"""Ranks and rates."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.recognition.base import TIE
from coma_torch.runtime.errors import require

WORST_RANK = 255
"""Ranks are stored in one byte, so this stands for itself and for any worse rank."""

DEFAULT_FAR = 0.01  # a customary operating point, which 100 impostor trials can show

_COUNT_ROUNDING = 1e-9  # of a rate times a count: in floating point, 0.29 * 100 falls just short of 29


def require_rank(rank: int) -> None:
    """Refuse a k for which stored ranks cannot give rank-k."""
    require(1 <= rank < WORST_RANK, f"The rank is {rank}. It must lie in 1..{WORST_RANK - 1}.")


def require_far(far: float) -> None:
    """Refuse a false-accept rate that no threshold can be set for."""
    require(0 < far < 1, f"The false-accept rate is {far}. It must lie between 0 and 1.")


def allowed_false_accepts(far: float, trials: int) -> int:
    """How many of that many impostor trials may be accepted at this false-accept rate."""
    return int(far * trials + _COUNT_ROUNDING)


def ranks(scores: Tensor, own: Tensor) -> Tensor:
    """(..., N) uint8 ranks of each probe's (N,) own person among (..., N, people) scores. A tie counts against it."""
    own_column = own.expand(scores.shape[:-1])[..., None]
    genuine = scores.gather(-1, own_column)
    # Written as floats, since a sum of booleans would first copy them to int64.
    at_least_as_good = torch.ge(scores, genuine - TIE, out=torch.empty_like(scores))
    return at_least_as_good.sum(-1).clamp_(1, WORST_RANK).byte()


def claimed_scores(scores: Tensor, own: Tensor, impostors: Tensor) -> Tensor:
    """(..., N, 1 + M) of (..., N, people) scores: those of each probe's (N,) own person and (N, M) impostors."""
    claimed = torch.cat([own[:, None], impostors], 1)
    return scores.gather(-1, claimed.expand(*scores.shape[:-1], -1))


def overall_rate(rates: Tensor, weights: Tensor) -> Tensor:
    """r* (Shan et al., eq. 2) from (S, ...) rates and (S,) weights that sum to one."""
    return torch.tensordot(weights, rates.to(weights), 1)


def robustness(overall: Tensor, aligned: Tensor) -> Tensor:
    """R = r* / r0 (eq. 3). A recognizer with r0 = 0 has nothing to keep, and gets 0."""
    return torch.where(aligned > 0, overall / aligned, 0)


def robustness_gain(overall: Tensor, aligned: Tensor, their_overall: Tensor, their_aligned: Tensor) -> Tensor:
    """One recognizer's R minus another's."""
    return robustness(overall, aligned) - robustness(their_overall, their_aligned)


def threshold_at_far(impostor: Tensor | ArrayLike, far: float) -> float:
    """The lowest threshold that at most this share of impostor scores exceeds. NaN scores are ignored."""
    require_far(far)
    ascending = _sorted_scores(impostor)
    accepted = min(allowed_false_accepts(far, len(ascending)), len(ascending) - 1)
    return float(ascending[-1 - accepted])


def tar_at_far(genuine: Tensor | ArrayLike, impostor: Tensor | ArrayLike, far: float) -> float:
    """The highest true-accept rate (TAR) at which the false-accept rate (FAR) is at most `far`.

    A trial is accepted when its score is above the threshold. Nothing is interpolated between scores.

    Args:
        genuine: Scores of trials that show one person twice, in any shape. Higher is more alike. NaN is ignored.
        impostor: Scores of trials that show two people, likewise.
        far: The share of impostor trials that may be accepted, between 0 and 1.

    Returns:
        The share of genuine trials that are accepted.

    Example:
        >>> import coma_torch as coma
        >>> genuine = [0.9, 0.8, 0.6, 0.3]
        >>> impostor = [0.7, 0.4, 0.2, 0.1]
        >>> coma.tar_at_far(genuine, impostor, far=0.25)
        0.75
        >>> coma.tar_at_far(genuine, impostor, far=0.1)
        0.5
    """
    accepted = _sorted_scores(genuine) > threshold_at_far(impostor, far)
    return float(accepted.double().mean())


def equal_error_rate(genuine: Tensor | ArrayLike, impostor: Tensor | ArrayLike) -> float:
    """The rate at which false accepts and false rejects are equally common (EER).

    It is read off the ROC curve, with straight lines between the curve's points.

    Args:
        genuine: Scores of trials that show one person twice, in any shape. Higher is more alike. NaN is ignored.
        impostor: Scores of trials that show two people, likewise.

    Returns:
        The rate: 0 where a threshold parts the two sets, and 0.5 at chance.

    Example:
        >>> import coma_torch as coma
        >>> coma.equal_error_rate(genuine=[0.9, 0.8, 0.6, 0.3], impostor=[0.7, 0.4, 0.2, 0.1])
        0.25
    """
    genuine_scores = _sorted_scores(genuine)
    impostor_scores = _sorted_scores(impostor)
    # The curve bends only where a genuine score lies, so two points per genuine score trace all of it.
    thresholds = genuine_scores.unique()
    false_rejects = _rejected_shares(genuine_scores, thresholds)
    false_accepts = 1 - _rejected_shares(impostor_scores, thresholds)

    gap = false_rejects - false_accepts
    after = int((gap >= 0).nonzero()[0])
    before = after - 1
    crossing = gap[before] / (gap[before] - gap[after])
    return float(false_rejects[before].lerp(false_rejects[after], crossing))


def _rejected_shares(ascending: Tensor, thresholds: Tensor) -> Tensor:
    """(2 T + 2,) 0, the shares of scores below and then up to each of (T,) rising thresholds, and 1."""
    below = torch.searchsorted(ascending, thresholds)
    up_to = torch.searchsorted(ascending, thresholds, right=True)
    counts = torch.stack([below, up_to], 1).flatten()
    shares = counts.double() / len(ascending)
    return torch.cat([shares.new_zeros(1), shares, shares.new_ones(1)])


def _sorted_scores(scores: Tensor | ArrayLike) -> Tensor:
    """The scores that are not NaN, ascending, as float64 on the CPU."""
    flat = torch.as_tensor(scores).flatten().double()
    known = flat[~flat.isnan()].numpy(force=True)
    require(len(known), "Verification needs both genuine and impostor scores.")
    known.sort()  # in NumPy, which keeps no indices
    return torch.from_numpy(known)
