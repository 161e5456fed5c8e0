"""A gallery that meets each probe at the probe's own resolution."""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import unit_length
from coma_torch.recognition.base import Probes
from coma_torch.recognition.blur_levels import blur_levels
from coma_torch.recognition.remedies import Remedy


class _Blend(NamedTuple):
    """An entry is the sharp face's features, moved that `share` of the way to those of its copy at this `width`."""

    width: float
    share: float


# For blur levels 2 and 3. Stored galleries hold such entries. They were chosen by trial, with SFace, on LFW's people
# who are not in the benchmark. At level 1 no blend gained more than a point.
_BLENDS = (_Blend(14, 0.5), _Blend(11, 0.6))
_FIRST_BLENDED_LEVEL = 2


class MatchedGallery(Remedy):
    """Enrol each face blurred too, and compare a probe with the entries that are as blurred as it is.

    A network's features of a tiny face are nearer to those of a blurred photo of the person than to a sharp one's.
    Sharp probes score as they do without it. It acts in the gallery, so `model(crops)` gives its base's features.

    Args:
        base: Any recognizer. Enrolling costs three times its crops, and probes cost no more.

    Example:
        >>> import coma_torch as coma
        >>> coma.MatchedGallery(coma.load_recognizer("gabor")).name
        'gabor+matched'
    """

    kind = "matched"

    def enrol(self, view: View) -> Tensor:
        sharp = self.base.enrol(view)
        entries = [sharp]
        for blend in _BLENDS:
            blurred = self.base.enrol(view.blurred(blur_at_width(blend.width)))
            entries.append(unit_length(sharp.lerp(blurred, blend.share)))
        return torch.cat(entries)

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        levels = blur_levels(probes.view)[..., None]
        scores = self.base.compare(probes, self.entries_at(0, entries))
        for level in range(_FIRST_BLENDED_LEVEL, _FIRST_BLENDED_LEVEL + len(_BLENDS)):
            scores = torch.where(levels == level, self.base.compare(probes, self.entries_at(level, entries)), scores)
        return scores

    def entries_at(self, blur_level: int, entries: Tensor) -> Tensor:
        return entries.chunk(1 + len(_BLENDS))[max(0, blur_level - _FIRST_BLENDED_LEVEL + 1)]
