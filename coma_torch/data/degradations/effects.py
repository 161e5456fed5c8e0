"""The batched degradations, as the training camera imports them."""

from coma_torch.data.degradations import Rng, add_glasses, compress, cut_off, motion_blur, occlude, relight, turn_heads

__all__ = ["Rng", "add_glasses", "compress", "cut_off", "motion_blur", "occlude", "relight", "turn_heads"]
