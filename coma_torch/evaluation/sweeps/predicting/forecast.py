"""Predictions for a chunk's crops, and how far they are off. Each crop that is computed improves both."""

import torch
from torch import Tensor

from coma_torch.evaluation.sweeps.predicting.interpolation import MOST_KNOTS, Interpolator, Plan
from coma_torch.evaluation.sweeps.predicting.table import CropTable
from coma_torch.recognition.base import Recognizer
from coma_torch.runtime.batching import chunk_length
from coma_torch.runtime.devices import download, upload

# These were chosen by trial, on SFace, ResNet-18 and LFW.
_BEST_PREDICTED_SHARE = 0.25  # of the witnesses. No prediction is taken to be better than theirs
_LEAST_AMPLITUDE = 1e-3
_PSEUDO_CROPS = 2  # that show the chunk's error at every setting, beside those that were computed there


class Forecast:
    """Fills a table with predictions, from the (A, N, D) features at the plan's anchors.

    Attributes:
        known: (S, N) whether a crop was computed.
        scale: (S, N) to which the error of a crop's latest prediction is about proportional.
    """

    def __init__(self, table: CropTable, plan: Plan, at_anchors: Tensor) -> None:
        settings, faces = table.view.shape
        self.table = table
        self.known = table.rows(plan.anchors)
        self.scale = torch.ones(settings, faces)
        self.interpolator = Interpolator(plan.poses, faces, at_anchors.shape[2], at_anchors.device)
        self.interpolator.add(self.known, at_anchors.flatten(0, 1))

        # A face that the anchors move further is also predicted worse.
        self._amplitude = (at_anchors - at_anchors[0]).norm(dim=2).mean(0).cpu().clamp(min=_LEAST_AMPLITUDE)
        # What each crop showed that was first predicted and then computed: the errors of its figures and impostors.
        self._is_witness = torch.zeros_like(self.known)
        self._errors = torch.zeros(settings, faces, 3)

    def predict(self, chosen: Tensor, kept: Tensor | None = None) -> Tensor:
        """Enter predictions for the unknown crops of an (S, N) mask. Returns the features of those that are `kept`."""
        chosen = chosen & ~self.known
        faces = chosen.any(0).nonzero()[:, 0]
        dimensions = self.interpolator.features.shape[2]
        device = self.table.view.device
        length = chunk_length(4 * len(faces) * (dimensions + 4 * MOST_KNOTS), device)
        parts = [self.interpolator.features[0, :0]]
        for settings in chosen.any(1).nonzero()[:, 0].split(length) if len(faces) else ():
            features, deviation = self.interpolator.predict(settings, faces)
            row, column = chosen[settings][:, faces].nonzero().unbind(1)
            where = (settings[row], faces[column])
            features = features[upload(row, device), upload(column, device)]
            self.table.enter(torch.stack(where, 1), features)
            self.scale[where] = download(deviation)[0][row, column] * self._amplitude[where[1]]
            if kept is not None:
                parts.append(features[upload(kept[where].nonzero()[:, 0], device)])
        return torch.cat(parts)

    def compute(self, recognizer: Recognizer, chosen: Tensor) -> Tensor:
        """Compute the predicted crops of an (S, N) mask, learn from their errors, and return their (M, D) features."""
        table = self.table
        predicted_figures = table.figures[chosen]
        predicted_impostors = table.impostor_scores[chosen]
        features = table.compute(recognizer, chosen)
        self.interpolator.add(chosen, features)
        self.known |= chosen

        self._is_witness |= chosen
        impostor_error = (table.impostor_scores[chosen] - predicted_impostors).square().mean(1, keepdim=True).sqrt()
        self._errors[chosen] = torch.cat([table.figures[chosen] - predicted_figures, impostor_error], 1)
        return features

    def errors(self) -> tuple[Tensor, Tensor]:
        """The standard deviations of the (S, N, 2) figures, and of each of the (S, N) crops' impostor scores.

        A setting at which predictions were worse than elsewhere gets wider ones. A noisy network's errors do not fall
        near the knots, as the scale does, so they have a floor.
        """
        witnesses = self._is_witness
        squares = (self._errors / self.scale[..., None]).square()
        overall = squares[witnesses].mean(0)
        by_setting = (squares.sum(1) + _PSEUDO_CROPS * overall) / (witnesses.sum(1, keepdim=True) + _PSEUDO_CROPS)
        errors = by_setting.maximum(overall).sqrt()[:, None] * self.scale[..., None]

        deviation = self.scale / self._amplitude
        best_predicted = witnesses & (deviation <= deviation[witnesses].quantile(_BEST_PREDICTED_SHARE))
        amplitude = self._amplitude[:, None]
        floor = (self._errors / amplitude)[best_predicted].square().mean(0).sqrt()
        errors = errors.maximum(floor * amplitude)
        return errors[..., :2], errors[..., 2]
