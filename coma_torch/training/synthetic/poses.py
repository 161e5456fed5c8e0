"""Random errors of a face's place, size and roll."""

from typing import NamedTuple

from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, move_marks, pose_offsets
from coma_torch.runtime.rng import Rng

_MOST_SIGMAS = 3  # larger errors are clipped


class PoseNoise(NamedTuple):
    """The sigmas of Gaussian errors, each one number or (N,) with one per face.

    Attributes:
        shift: Along each axis, in eye distances.
        log_scale: Of the logarithm of the size.
        angle_deg: Of the roll.
    """

    shift: Tensor | float
    log_scale: Tensor | float
    angle_deg: Tensor | float

    def times(self, factor: Tensor) -> "PoseNoise":
        """The same noise, wider by an (N,) factor for each face."""
        return PoseNoise(self.shift * factor, self.log_scale * factor, self.angle_deg * factor)

    def move(self, eyes: Tensor, rng: Rng) -> Tensor:
        """(N, 2, 2) eyes on the host, each pair moved by its own draw."""
        errors = rng.host.normal(1, 4, len(eyes)).clamp(-_MOST_SIGMAS, _MOST_SIGMAS)  # x, y, size and roll
        shift = errors[:2] * self.shift * EYE_DISTANCE
        scale = (errors[2] * self.log_scale).exp()
        angle_deg = errors[3] * self.angle_deg
        return move_marks(eyes, pose_offsets(shift.T, scale, angle_deg))


# A detector's box. The shift and the size are those of the distance protocol, and the roll is a round number.
ROUGH_BOX = PoseNoise(shift=0.1, log_scale=0.08, angle_deg=4)
