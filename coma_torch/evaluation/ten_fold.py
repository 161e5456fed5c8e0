"""LFW's protocol: the accuracy on each tenth of the pairs, at the threshold that is best on the other nine."""

from typing import NamedTuple

import torch
from torch import Tensor

FOLDS = 10


class Folds(NamedTuple):
    """The (T,) fold of each `genuine` pair, the (U,) fold of each `impostor` pair, and the (10,) `thresholds`."""

    genuine: Tensor
    impostor: Tensor
    thresholds: Tensor

    def accepts(self, genuine: Tensor, impostor: Tensor) -> tuple[Tensor, Tensor]:
        """Which of the (..., T) and (..., U) scores lie above their fold's threshold."""
        return genuine > self.thresholds[self.genuine], impostor > self.thresholds[self.impostor]

    def accuracies(self, true_accepts: Tensor, false_accepts: Tensor) -> Tensor:
        """(10,) from the (T,) and (U,) shares of each pair's trials that were accepted."""
        folds = torch.cat([self.genuine, self.impostor])
        right = torch.cat([true_accepts.double(), 1 - false_accepts.double()])
        return folds.bincount(right) / folds.bincount()


def ten_folds(genuine: Tensor, impostor: Tensor) -> Folds | None:
    """From the (T,) and (U,) scores of the pairs in their list's order. None with fewer than ten of either kind.

    A fold is a tenth of each kind. In LFW's list, which alternates 300 of each, those are the published folds.
    """
    if min(len(genuine), len(impostor)) < FOLDS:
        return None
    genuine_fold = torch.arange(len(genuine)) * FOLDS // len(genuine)
    impostor_fold = torch.arange(len(impostor)) * FOLDS // len(impostor)
    thresholds = [_best_threshold(genuine[genuine_fold != k], impostor[impostor_fold != k]) for k in range(FOLDS)]
    return Folds(genuine_fold, impostor_fold, torch.stack(thresholds))


def _best_threshold(genuine: Tensor, impostor: Tensor) -> Tensor:
    """The middle one of those with the fewest errors. Each lies halfway between two scores, or beyond all."""
    scores = torch.cat([genuine, impostor]).unique()
    candidates = torch.cat([scores[:1] - 1, (scores[:-1] + scores[1:]) / 2, scores[-1:]])
    rejected_genuine = torch.searchsorted(genuine.sort().values, candidates, right=True)
    rejected_impostors = torch.searchsorted(impostor.sort().values, candidates, right=True)
    merit = rejected_impostors - rejected_genuine
    return candidates[merit == merit.max()].median()


def mean_and_error(accuracies: Tensor) -> tuple[float, float]:
    """The mean of the folds' accuracies, and its standard error."""
    return float(accuracies.mean()), float(accuracies.std() / FOLDS**0.5)
