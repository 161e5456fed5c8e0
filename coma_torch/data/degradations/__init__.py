"""What distance, poor cameras and things in the way do to images of faces.

`at_width` is the distance protocol of the sweeps, and takes images of any size. The others take an (N, C, H, W) batch,
grey or RGB, as uint8 or as floats in 0..1, on any device. They give a new float32 batch, and do not wait for the device
as long as the marks are on the CPU.

Example:
    >>> import torch
    >>> import coma_torch as coma
    >>> images = torch.stack(coma.load_orl()[:8].images())
    >>> rng = coma.degradations.Rng(seed=0)
    >>> lit = coma.degradations.relight(images, rng)
    >>> coma.degradations.compress(lit, quality=rng.uniform(20, 90, 8)).shape
    torch.Size([8, 1, 112, 92])
"""

from coma_torch.data.degradations.distance import WIDTHS, rough_boxes
from coma_torch.data.degradations.distant_faces import at_width
from coma_torch.data.degradations.geometric import cut_off, turn_heads
from coma_torch.data.degradations.jpeg import compress
from coma_torch.data.degradations.occlusion import add_glasses, occlude
from coma_torch.data.degradations.photometric import motion_blur, relight
from coma_torch.runtime.rng import Rng

__all__ = [
    "WIDTHS",
    "Rng",
    "add_glasses",
    "at_width",
    "compress",
    "cut_off",
    "motion_blur",
    "occlude",
    "relight",
    "rough_boxes",
    "turn_heads",
]
