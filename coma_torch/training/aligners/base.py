"""The base of the modules that train an aligner."""

from typing import Any

from coma_torch.alignment.base import Aligner
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.base import CameraTraining
from coma_torch.training.synthetic.poses import ROUGH_BOX

GOOD_FIT = 0.15  # the eye error below which a fit deserves confidence; a round number

_VALIDATION_WIDTHS_PX = (53, 28, 13)  # Ban et al.'s 1, 2 and 3 m
_FRAMES_PER_FACE = 4
_MOST_FRAMES = 512
_CAMERA_ONLY = 1e-9  # a harshness that keeps the light, blur, noise and compression, which 0 would drop


class AlignerTraining(CameraTraining):
    """Validates by the eye error on held-out people."""

    def result(self) -> Aligner:
        raise NotImplementedError

    def validation_step(self, _: Any) -> None:
        """Log the mean eye error from rough boxes, at each width. Every epoch sees the same frames."""
        aligner = self.result()
        count = min(_MOST_FRAMES, _FRAMES_PER_FACE * len(self.held_out.tiles))
        for width in _VALIDATION_WIDTHS_PX:
            rng = Rng(width, self.device)
            shot = self.held_out.shoot(rng, width, count, harsh=_CAMERA_ONLY)
            found = aligner.align_from(shot.frames, ROUGH_BOX.move(shot.eyes, rng))
            errors = eye_error(offsets_between(shot.eyes, found.eyes))
            self.log_per_epoch(f"eye_error_{width}px", float(errors.mean()))
