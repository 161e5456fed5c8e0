"""A name for a track, from its frames pooled by quality.

Frames are gathered into windows. A window's best frame, or for a tiny face its frames fused, takes one pass through the
recognizer. The track's features are the weighted sum of its windows'.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, host_eye_distance
from coma_torch.identification.gallery import Gallery
from coma_torch.identification.matcher import Matches
from coma_torch.recognition.blur_levels import blur_levels
from coma_torch.runtime.devices import full_precision
from coma_torch.video.fusion import FUSED_BELOW, Shot, fuse, fusion_layout

# Round numbers.
_WINDOW = 16  # frames, and the most that are fused
_LONGEST_WINDOW = 96
_CLEARLY_BETTER = 1.25  # a frame's quality over the best before, at which a longer window ends early
_EARLY_LOOKS = (1, 2, 4, 8)  # frames of the first window, after which a name is tried already
_PATCH_MARGIN_PX = 6
_FIRST_SHARE_OF_FAR = 0.5


class Name(NamedTuple):
    """As a row of `Identified`. The identity is empty for an unknown person."""

    identity: str = ""
    nearest: str = ""
    score: float = math.nan
    similarity: float = math.nan


class _Evidence(NamedTuple):
    """Weighted sums of (D,) features and of their (G,) cosines, and the weight and blur level of the best window."""

    features: Tensor
    cosines: Tensor
    best_weight: float
    blur_level: Tensor

    def plus(self, other: "_Evidence | None") -> "_Evidence":
        if other is None:
            return self
        best = max(self, other, key=lambda evidence: evidence.best_weight)
        return best._replace(features=self.features + other.features, cosines=self.cosines + other.cosines)


class NamingRule:
    """What the tracks of one stream share: a gallery, and the rule by which a track is named."""

    def __init__(self, gallery: Gallery, far: float, threshold: float | None) -> None:
        self.matcher = gallery.matcher(far, threshold)
        self.names = list(gallery.names)
        self.far = far
        self.threshold = threshold
        self.recognizer = gallery.recognizer
        self.stage = self.recognizer.stage("probe")
        window = self.recognizer.window("probe")
        self.layout = fusion_layout(window)
        self.radius = float(window.norm(dim=1).max()) / EYE_DISTANCE

    def shot(self, image: Tensor, marks: np.ndarray, quality: float) -> Shot:
        """A copy of the part of the frame that the recognizer reads."""
        reach = self.radius * host_eye_distance(marks[None])[0] + _PATCH_MARGIN_PX
        middle = marks[:2].mean(0)
        left, top = np.maximum(middle - reach, 0).astype(int).tolist()
        right, bottom = (middle + reach + 1).astype(int).tolist()
        patch = image[:, top:bottom, left:right].to("cpu", copy=True)
        return Shot(patch, torch.from_numpy(marks - np.array([left, top], np.float32)), quality)

    def weigh(self, shots: list[Shot]) -> _Evidence:
        """One window, whose best shot is first."""
        shot = shots[0]
        if len(shots) > 1 and shot.width < FUSED_BELOW:
            shot = fuse(shots, self.layout, self.recognizer.channels)
        device = self.recognizer.device
        with full_precision(device):
            probes = self.recognizer.read(self.stage.view([shot.patch], shot.marks[None], device))
            cosines = self.recognizer.compare(probes, self.matcher.entries)[0, 0]
        weight = shots[0].quality ** 2 * math.sqrt(len(shots))
        return _Evidence(weight * probes.features[0, 0], weight * cosines, weight, blur_levels(probes.view)[0])

    def match(self, evidence: _Evidence) -> Matches:
        cosines = evidence.cosines / evidence.features.norm().clamp(min=1e-30)
        return self.matcher.match_cosines(cosines[None].clamp(-1, 1), evidence.blur_level)

    def accepts(self, matches: Matches, share_of_far: float) -> bool:
        return bool(self.matcher.accepts(matches, self.far * share_of_far, self.threshold))


class TrackNamer:
    """Pools one track, and keeps its `name` up to date.

    A stranger gets a new chance at every look, so a track is first named at a share of `far` that falls with its
    length, fast enough that all later looks together add little. It keeps the name while it passes at `far` itself.
    """

    def __init__(self, rule: NamingRule) -> None:
        self.rule = rule
        self.name = Name()
        self._shots: list[Shot] = []  # the window's best, in order
        self._in_window = 0
        self._looked_at = 0
        self._frames = 0
        self._best_quality = 0.0  # of the earlier windows
        self._earlier: _Evidence | None = None
        self._named_alone: set[str] = set()

    def add(self, image: Tensor, marks: np.ndarray, quality: float) -> None:
        """Take one frame's view of the face."""
        self._frames += 1
        self._in_window += 1
        kept = _WINDOW if 2 * host_eye_distance(marks[None])[0] < FUSED_BELOW else 1
        if len(self._shots) < kept or quality > self._shots[kept - 1].quality:
            self._shots.append(self.rule.shot(image, marks, quality))
            self._shots.sort(key=lambda shot: -shot.quality)
            del self._shots[_WINDOW:]
        is_early = self._earlier is None and not self.name.identity and self._in_window in _EARLY_LOOKS
        if self._is_window_over():
            self._earlier = self._look()
            self._best_quality = max(self._best_quality, self._shots[0].quality)
            self._shots = []
            self._in_window = 0
        elif is_early:
            self._look()

    def _is_window_over(self) -> bool:
        """A window is as long as all before it, since more of the same adds little. A better view does not wait."""
        if self._in_window < _WINDOW:
            return False
        is_better = self._shots[0].quality > _CLEARLY_BETTER * self._best_quality
        return is_better or self._in_window >= min(self._frames - self._in_window, _LONGEST_WINDOW)

    def catch_up(self) -> None:
        """Let the frames since the last look count too."""
        if self._looked_at < self._frames:
            self._look()

    def _look(self) -> _Evidence:
        rule = self.rule
        window = rule.weigh(self._shots)
        evidence = window.plus(self._earlier)
        matches = rule.match(evidence)
        nearest = rule.names[int(matches.face)]
        doublings = max(0, (self._frames - 1).bit_length() - (_WINDOW - 1).bit_length())
        share = 1 if nearest == self.name.identity else _FIRST_SHARE_OF_FAR / (1 + doublings) ** 2
        is_named = rule.accepts(matches, share)

        # Should a track have slipped to another person, both windows pass alone. It then gets neither name.
        alone = matches if self._earlier is None else rule.match(window)
        if rule.accepts(alone, _FIRST_SHARE_OF_FAR / 100):
            self._named_alone.add(rule.names[int(alone.face)])
        identity = nearest if is_named and self._named_alone <= {nearest} else ""
        self.name = Name(identity, nearest, float(matches.score), float(matches.similarity))
        self._looked_at = self._frames
        return evidence
