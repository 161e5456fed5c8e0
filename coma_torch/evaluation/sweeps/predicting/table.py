"""The outcomes of a chunk's crops, which are first predicted and then overwritten by those that are computed."""

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import claimed_scores, ranks
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import unit_length
from coma_torch.recognition.base import Recognizer, best_entries
from coma_torch.recognition.enrolment import Enrolled
from coma_torch.runtime.batching import NETWORK_CROPS, chunk_length
from coma_torch.runtime.devices import download, upload

LEAD = 0
GENUINE = 1


class CropTable:
    """What is known so far of each of a chunk's (S, N) crops, on the host.

    Attributes:
        figures: (S, N, 2) the lead of the own person over the best rival, and the own person's score.
        measures: As a sweep stores them.
        computed: How many crops went through a network.
    """

    def __init__(self, enrolled: Enrolled, view: View, own: Tensor, impostors: Tensor | None) -> None:
        self.enrolled = enrolled
        self.view = view
        self.own = upload(own, view.device)
        self.impostors = upload(own.new_empty(len(own), 0) if impostors is None else impostors, view.device)
        self.figures = torch.zeros(*view.shape, 2)
        self.measures = {"rank": torch.zeros(view.shape, dtype=torch.uint8)}
        if impostors is not None:
            self.measures["genuine"] = self.figures[..., GENUINE]
            self.measures["impostor"] = torch.zeros(*view.shape, impostors.shape[1])
        self.computed = 0

    def compute(self, recognizer: Recognizer, chosen: Tensor) -> Tensor:
        """Enter the crops of an (S, N) mask, and return their (M, D) features."""
        places = chosen.nonzero()
        parts = [self.enrolled.entries[0, :0]]
        for batch in places.split(NETWORK_CROPS.on(self.view.device)) if len(places) else ():
            parts.append(recognizer.unit_features(self.view.at(*upload(batch.T, self.view.device)))[0])
        features = torch.cat(parts)
        self._enter(places, features)
        self.computed += len(places)
        return features

    def predict(self, at_anchors: Tensor, weights: Tensor, chosen: Tensor) -> None:
        """Enter the predictions at the settings of an (S, N) mask of whole rows, from (A, N, D) features."""
        device = self.view.device
        _, faces, dimensions = at_anchors.shape
        for settings in chosen[:, 0].nonzero()[:, 0].split(chunk_length(4 * faces * dimensions, device)):
            features = unit_length(torch.tensordot(weights[upload(settings, device)], at_anchors, 1))
            self._enter(torch.cartesian_prod(settings, torch.arange(faces)), features.flatten(0, 1))

    def _enter(self, places: Tensor, features: Tensor) -> None:
        length = chunk_length(4 * len(self.enrolled.person), self.view.device)
        for start in range(0, len(places), length):
            where = places[start : start + length].unbind(1)
            faces = upload(where[1], self.view.device)
            own = self.own[faces]
            scores = self.enrolled.by_person(best_entries(features[start : start + length], self.enrolled.entries))
            rank = ranks(scores, own)
            claimed = claimed_scores(scores, own, self.impostors[faces])
            rival = scores.scatter_(1, own[:, None], -1).amax(1)
            rank, claimed, rival = download(rank, claimed, rival)
            self.measures["rank"][where] = rank
            self.figures[where] = torch.stack([claimed[:, 0] - rival, claimed[:, 0]], 1)
            if "impostor" in self.measures:
                self.measures["impostor"][where] = claimed[:, 1:]
