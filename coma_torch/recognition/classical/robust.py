"""`robust`: the best combination of remedies that we found."""

from collections.abc import Sequence

from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.models.named import build
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.classical.gabor import Gabor
from coma_torch.recognition.remedies import PerturbedGallery


class Robust(PerturbedGallery):
    """Invariant features, mis-alignment learnt in LDA, and a perturbed gallery. A probe costs one crop.

    It starts with the shipped weights, which `fit` replaces.

    Args:
        base: By default the `Gabor` that ships fitted.
        offsets: (M, 2, 2) at which each gallery face is enrolled too, as for `PerturbedGallery`.
        widths: Face widths, in pixels, as at which each gallery face is also enrolled blurred. The defaults are near
            those of Ban et al.'s faces at 2 and 3 m, 28 and 13.

    Example:
        >>> import coma_torch as coma
        >>> faces = coma.load_orl()
        >>> result = coma.sweep(coma.Robust(), faces.gallery[:4], faces.probe[:10], coma.star_offsets(2))
        >>> bool(result.rank1.min() > 0.8)
        True
    """

    kind = "robust"

    def __init__(
        self,
        base: Recognizer | None = None,
        offsets: Tensor | ArrayLike | None = None,
        widths: Sequence[float] = (26, 14),
    ) -> None:
        if base is None:
            base = build("gabor", Gabor)
        super().__init__(base, offsets, widths)

    @property
    def name(self) -> str:
        return self.kind
