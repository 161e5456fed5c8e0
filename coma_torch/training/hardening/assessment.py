"""What hardening changed, on faces that it did not train on. No names are needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from pandas import DataFrame
from torch import Tensor

from coma_torch.data.degradations import at_width
from coma_torch.data.faces import Faces
from coma_torch.evaluation.widths import own_width
from coma_torch.geometry.error_models import ErrorModel, Jitter
from coma_torch.geometry.frames import move_marks
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.enrolment import enrol

_WIDTHS = (28, 20, 13)
_EYE_ERROR = Jitter(2)
# Drifts are shares of the mean distance between different faces. With SFace, up to 0.04 on sharp faces cost under
# a point of rank-1 among 1,000 people.
_MOST_SHARP_DRIFT = 0.1
# These two were chosen on held-out web faces, where halving the drift after an hour cost under a tenth of the gain.
_HARMLESS_SHARP_DRIFT = 0.022
_LEAST_SHARE_KEPT = 0.6


class _Condition(NamedTuple):
    """The held-out faces at one width, and with one kind of error in their marks."""

    width: float
    eye_error: str
    faces: Faces


@dataclass(frozen=True)
class HardeningReport:
    """Before and after, on the held-out faces.

    Attributes:
        table: A row per face width and eye error, starting with sharp, aligned faces. `drift` is 1 - cosine with the
            original's embedding of the sharp face. `lead` is by how much that cosine beats the nearest other
            person's, so that it shows no gain from making all faces alike.
        succeeded: False if sharp, aligned faces got clearly worse.
        finding: That, in a sentence or two.
    """

    table: DataFrame
    succeeded: bool
    finding: str

    def __str__(self) -> str:
        return f"{self.table.to_string(index=False, float_format='{:.3f}'.format)}\n\n{self.finding}"


class Assessment:
    """Held-out faces under each condition, and what the original network makes of them.

    Args:
        rivals: Other people's faces.
        widths: Those that the user aims at, if any.
        errors: Likewise.
    """

    def __init__(
        self,
        original: Recognizer,
        faces: Faces,
        rivals: Faces,
        widths: Sequence[float],
        errors: ErrorModel | None,
        seed: int,
    ) -> None:
        self.conditions = _conditions(faces, widths or _WIDTHS, errors, seed)
        self.before = self._features(original)
        self.sharp = self.before[0]
        self.rivals = enrol(original, rivals)[0].cpu()
        self.between_faces = 1 - float((self.sharp @ self.rivals.T).mean())

    def share_to_keep(self, tuned: Recognizer) -> float:
        """Of the change in the weights, so that sharp faces hold their place. Their drift grows with its square."""
        features = enrol(tuned, self.conditions[0].faces).cpu().nan_to_num(0)
        drift = float(self._drift_and_lead(features)[0])
        harmless = _HARMLESS_SHARP_DRIFT * self.between_faces
        if drift <= harmless:
            return 1.0
        return max(math.sqrt(harmless / drift), _LEAST_SHARE_KEPT)

    def _features(self, network: Recognizer) -> Tensor:
        """(conditions, N, D)."""
        return torch.cat([enrol(network, condition.faces) for condition in self.conditions]).cpu()

    def _drift_and_lead(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of each, for each condition."""
        own = (features * self.sharp).sum(2)
        rival = (features @ self.rivals.T).amax(2)
        return (1 - own).mean(1).clamp(min=0), (own - rival).mean(1)

    def report(self, tuned: Recognizer) -> HardeningReport:
        """Compare the tuned network with the original."""
        drift_before, lead_before = self._drift_and_lead(self.before)
        drift_after, lead_after = self._drift_and_lead(self._features(tuned).nan_to_num(0))
        table = DataFrame(
            {
                "width": [f"{condition.width:g} px" for condition in self.conditions],
                "eye_error": [condition.eye_error for condition in self.conditions],
                "drift_before": drift_before.numpy(),
                "drift_after": drift_after.numpy(),
                "lead_before": lead_before.numpy(),
                "lead_after": lead_after.numpy(),
            }
        )
        on_sharp = (
            f"sharp, aligned faces drift by {drift_after[0]:.3f}, "
            f"where different faces lie {self.between_faces:.3f} apart"
        )
        if drift_after[0] > _MOST_SHARP_DRIFT * self.between_faces:
            return HardeningReport(table, False, f"Hardening failed: {on_sharp}, so they would be named worse.")
        row = len(self.conditions) - 2  # the smallest faces, aligned
        change = f"drift goes from {drift_before[row]:.3f} to {drift_after[row]:.3f}"
        finding = f"On {len(self.sharp)} held-out faces at {table['width'][row]}, {change}; {on_sharp}."
        if lead_after[1:].sum() <= lead_before[1:].sum():
            finding += " Small and mis-aligned faces are told apart no better, so give more photos or more minutes."
        return HardeningReport(table, True, finding)


def _conditions(faces: Faces, widths: Sequence[float], errors: ErrorModel | None, seed: int) -> list[_Condition]:
    """Each width from the faces' own down: as aligned, and then with errors."""
    generator = torch.Generator().manual_seed(seed)
    offsets = errors.sample(len(faces), generator, marks=5) if errors else _EYE_ERROR.sample(len(faces), generator)
    label = "as given" if errors else f"sigma {_EYE_ERROR.sigma:g}"
    own = own_width(faces)
    smaller = {width: at_width(faces, width, seed=seed) for width in sorted(widths, reverse=True) if width < own}
    conditions = []
    for width, seen in ({own: faces} | smaller).items():
        conditions.append(_Condition(width, "none", seen))
        conditions.append(_Condition(width, label, replace(seen, marks=move_marks(seen.marks, offsets))))
    return conditions
