"""LFW's verification pairs."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, tensor

from coma_torch.data.faces import Faces
from coma_torch.data.rows import read_lines
from coma_torch.errors import refuse, require
from coma_torch.files import PathLike


@dataclass(frozen=True)
class Pairs:
    """Row i of `first` is enrolled, row i of `second` probes it, and `same[i]` says if they show one person."""

    first: Faces
    second: Faces
    same: Tensor


def load_pairs(path: PathLike, faces: Faces) -> Pairs:
    """Read "name 1 2" and "name 1 other 2" lines, which mean the images name_0001 and so on among `faces`."""
    position = {source.stem: i for i, source in enumerate(faces.sources) if isinstance(source, Path)}
    found, problems, listed = [], [], 0
    for number, line in enumerate(read_lines(Path(path)), 1):
        words = line.replace(",", " ").split()
        if not words or (not listed and len(words) <= 2 and all(map(str.isdecimal, words))):
            continue
        words = [*words[:2], words[0], words[2]] if len(words) == 3 else words
        if len(words) != 4 or not (words[1].isdecimal() and words[3].isdecimal()):
            problems.append(f"{path}, line {number}: expected NAME N N, or NAME N NAME N.")
            continue
        listed += 1
        stems = [f"{words[i]}_{int(words[i + 1]):04d}" for i in (0, 2)]
        if all(stem in position for stem in stems):
            found.append((position[stems[0]], position[stems[1]], words[0] == words[2]))
    refuse(problems)
    require(
        {same for _, _, same in found} == {True, False},
        f"{path}: the faces hold both images of {len(found)} pairs. Pairs of one person and of two are both needed.",
    )
    if len(found) < listed:
        faces = faces.noting(f"{listed - len(found)} of the {listed} pairs lack an image, and were left out.")
    first, second, same = zip(*found, strict=True)
    return Pairs(faces[first], faces[second], tensor(same))
