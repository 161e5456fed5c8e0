"""Finding the range of values that a network was trained on, by what it makes of a few faces.

In the right range, a face stays close to its own mirrored, shifted and dimmed copy, and lies far from other faces. In a
wrong one, all embeddings collapse, and follow the light. A generic network makes all faces alike in every range.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from coma_torch.data.crop import crop
from coma_torch.data.faces import Faces
from coma_torch.recognition.networks.drawn_faces import drawn_faces
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import InputError

if TYPE_CHECKING:
    from coma_torch.recognition.networks.embedder import Embedder

Range = tuple[float, float]

DEFAULT_RANGE = (0.0, 1.0)
_USUAL_RANGES = (DEFAULT_RANGE, (-1.0, 1.0), (0.0, 255.0), (-127.5, 127.5))

_SAMPLED_FACES = 10
_FEWEST_FACES = 4  # below this, drawn faces are added as the others
_SHIFT = 0.03  # of the crop's width, in each changed copy
_DIMMED = 0.6  # the light in each changed copy

# benchmarks/networks.py prints the separations from which these were chosen.
_LEAST_RATIO = 3.0  # of a range in which the network knows faces. Generic networks and raw pixels stay under it
_BETTER = 1.25  # the factor in the ratio that replaces a range which nobody gave
_FAR_BETTER = 2.5  # the one that refuses a given range


class Separation(NamedTuple):
    """Mean cosine distances: of faces from their `own` changed copies, and from the `other` faces."""

    own: float
    other: float

    @property
    def margin(self) -> float:
        return self.other - self.own

    @property
    def ratio(self) -> float:
        return self.other / max(self.own, 1e-6)

    def beats(self, rival: "Separation", factor: float) -> bool:
        """The margin alone shows nothing, since centring spreads even raw pixels further apart."""
        return self.ratio > max(factor * rival.ratio, _LEAST_RATIO) and self.margin > rival.margin


def guess_range(embedder: "Embedder") -> None:
    """Set the range by drawn faces, so that the embedder can be called before it has seen real ones."""
    embedder.value_range = _better_range(embedder, drawn_faces(embedder.template)) or embedder.value_range


def settle_range(embedder: "Embedder", faces: Faces) -> None:
    """Set the range by a few of these faces, or refuse a given one that another clearly beats."""
    better = _better_range(embedder, sample_crops(embedder, faces))
    if better is None:
        return
    if embedder.range_is_given:
        black, white = embedder.value_range
        raise InputError(
            f"{embedder.name} can hardly tell these faces apart with values in {black:g}..{white:g}, and does far "
            f"better in {better[0]:g}..{better[1]:g}. Leave out --value-range and --preset, or insist with "
            "--no-check-input (check_input=False)."
        )
    embedder.value_range = better


def sample_crops(embedder: "Embedder", faces: Faces) -> Tensor:
    """(N, 3, H, W) crops of a few faces from all over the list, of different people where it names them."""
    marked = faces[faces.marked]
    row_of_person = {name or row: row for row, name in enumerate(marked.identities)}
    rows = list(row_of_person.values())
    chosen = marked[rows[:: max(1, len(rows) // _SAMPLED_FACES)][:_SAMPLED_FACES]]
    crops = crop(chosen.images(), chosen.marks, embedder.template, 3).cpu()
    if len(crops) < _FEWEST_FACES:
        crops = torch.cat([crops, drawn_faces(embedder.template)[:_FEWEST_FACES]])
    return crops


def _better_range(embedder: "Embedder", crops: Tensor) -> Range | None:
    """The best range, if it clearly beats the embedder's own."""
    candidates = dict.fromkeys([embedder.value_range, *_USUAL_RANGES])
    separations = {each: separation(embedder, each, crops) for each in candidates}
    own = separations[embedder.value_range]
    factor = _FAR_BETTER if embedder.range_is_given else _BETTER
    winners = [each for each, found in separations.items() if found.beats(own, factor)]
    return max(winners, key=lambda each: separations[each].ratio, default=None)


@torch.no_grad()
def separation(embedder: "Embedder", value_range: Range, crops: Tensor) -> Separation:
    """With the network in that range. One in which it overflows separates nothing."""
    shift = round(_SHIFT * crops.shape[3])
    changed = crops.flip(3).roll((shift, shift), (2, 3)) * _DIMMED
    candidate = embedder.with_input(embedder.template, embedder.colour, value_range)
    with full_precision(embedder.device):
        features, changed_features = candidate(upload(torch.cat([crops, changed]), embedder.device)).cpu().chunk(2)
    distances = (1 - features @ changed_features.T).nan_to_num(0)
    own = distances.diagonal()
    others = (distances.sum() - own.sum()) / (distances.numel() - len(own))
    return Separation(float(own.mean()), float(others))
