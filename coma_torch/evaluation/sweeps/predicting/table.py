"""The outcomes of a chunk's crops, which are first predicted and then overwritten by those that are computed."""

import torch
from torch import Tensor

from coma_torch.evaluation.metrics import claimed_scores, ranks
from coma_torch.geometry.view import View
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
        impostor_scores: (S, N, M).
        measures: As a sweep stores them.
        computed: How many crops went through a network.
    """

    def __init__(self, enrolled: Enrolled, view: View, own: Tensor, impostors: Tensor | None) -> None:
        self.enrolled = enrolled
        self.view = view
        self.own = upload(own, view.device)
        self.impostors = upload(own.new_empty(len(own), 0) if impostors is None else impostors, view.device)
        self.figures = torch.zeros(*view.shape, 2)
        self.impostor_scores = torch.zeros(*view.shape, self.impostors.shape[1])
        self.measures = {"rank": torch.zeros(view.shape, dtype=torch.uint8)}
        if impostors is not None:
            self.measures["genuine"] = self.figures[..., GENUINE]
            self.measures["impostor"] = self.impostor_scores
        self.computed = 0

    def compute(self, recognizer: Recognizer, chosen: Tensor) -> Tensor:
        """Enter the crops of an (S, N) mask, and return their (M, D) features."""
        places = chosen.nonzero()
        parts = [self.enrolled.entries[0, :0]]
        for batch in places.split(NETWORK_CROPS.on(self.view.device)) if len(places) else ():
            parts.append(recognizer.unit_features(self.view.at(*upload(batch.T, self.view.device)))[0])
        features = torch.cat(parts)
        self.enter(places, features)
        self.computed += len(places)
        return features

    def rows(self, settings: Tensor) -> Tensor:
        """The (S, N) mask of all crops at these settings."""
        return torch.zeros(self.view.shape, dtype=torch.bool).index_fill_(0, settings, True)

    def enter(self, places: Tensor, features: Tensor) -> None:
        """Score the (M, D) features of the crops at (M, 2) places (setting, face)."""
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
            self.impostor_scores[where] = claimed[:, 1:]
