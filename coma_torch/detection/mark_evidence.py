"""What `net` sees at each row's given marks. A glance clears nearly every row, and only the rest are searched."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT
from coma_torch.alignment.net import COARSE, NetAligner
from coma_torch.data.faces import Faces
from coma_torch.detection.detector import Detector
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.locate import by_chunks
from coma_torch.detection.memo import once_per_face
from coma_torch.geometry.frames import eye_error, eyes_from_boxes, offsets_between
from coma_torch.geometry.warp import Images, select
from coma_torch.runtime.devices import download, full_precision

# Eye errors. Of the published marks of 25,000 ORL, LFW and web faces, about ten pass the first and three the second.
OFF = 0.3
ASTRAY = 0.5
_SAME_FACE = 1.0
_SAME_EYES = 0.005  # what writing eyes to a manifest may change
_GLANCE_ERROR = 0.22  # below OFF by the coarse regressor's own error

# Confidences.
_GLANCE = 0.9  # the coarse regressor gives more to 99.5% of right marks, and to 0.4% of scenery
_PLAIN = 0.99
_CLEAR = 0.95
_BEYOND_DOUBT = 0.999  # the fits of some profiles that are half an eye distance off reach 0.996

# A mask lowers the confidence, but the fine regressor still finds the very eyes. These pass 70% of the masked
# faces that are not seen otherwise, and 2% of scenery.
_COVERED = 0.1
_COVERED_ERROR = 0.1

_FLAT = 0.004  # of `_detail`: walls have 0.001, and blurred 10 px faces 0.01 or more
_SHARE_OF_FACES = 0.05  # textures that pass for a plain face are far rarer
_SAMPLED = 32


class Evidence(NamedTuple):
    """(N,) masks of the rows, all False where the marks plainly fit or there are none.

    Attributes:
        off: The face that the marks were meant for has its eyes more than `OFF` away.
        astray: Those of `off` whose face is beyond doubt, and more than `ASTRAY` away.
        faint: There is a face at the marks, but one that is hard to see.
        unseen: No face is at the marks, or was meant by them.
        flat: Those of `unseen` with no detail at the marks, as on a wall.
        guessed: The marks are the eyes that `net` itself flags as doubtful when it starts from the row's box.
        eyes: (N, 2, 2) of the clear face that is nearest to marks that are off or unseen; else NaN.
        shows_faces: Whether this is a set of faces at all. If not, only `unseen`, `flat` and `guessed` are set.
    """

    off: Tensor
    astray: Tensor
    faint: Tensor
    unseen: Tensor
    flat: Tensor
    guessed: Tensor
    eyes: Tensor
    shows_faces: bool


class _Glance(NamedTuple):
    """The coarse regressor's answer at the marks, and two facts that cost little beside it."""

    confidence: Tensor
    error: Tensor
    flat: Tensor
    guessed: Tensor


class _Search(NamedTuple):
    """Whether a face is at the marks, and the nearest clear face. Its eyes are NaN if there is none."""

    seen: Tensor
    eyes: Tensor
    confidence: Tensor


def examine(faces: Faces, device: torch.device) -> Evidence:
    """The evidence on faces of which one or more have marks."""
    rows = faces.marked.nonzero()[:, 0]
    *columns, shows_faces = _examine_marked(faces[rows], device)
    spread = []
    for column in columns:
        assert isinstance(column, Tensor)
        whole = column.new_full((len(faces), *column.shape[1:]), torch.nan if column.is_floating_point() else False)
        spread.append(whole.index_copy_(0, rows, column))
    return Evidence._make([*spread, shows_faces])


def _examine_marked(faces: Faces, device: torch.device) -> Evidence:
    glance = _Glance(*once_per_face("glance", _glance, faces, device))
    cleared = (glance.confidence >= _GLANCE) & (glance.error < _GLANCE_ERROR)
    eyes = torch.full_like(faces.eyes, torch.nan)
    if not _shows_faces(faces, glance, device):
        none = torch.zeros_like(cleared)
        return Evidence(none, none, none, ~cleared, ~cleared & glance.flat, glance.guessed, eyes, shows_faces=False)

    seen = (glance.confidence >= CONFIDENT) & (glance.error < _GLANCE_ERROR)
    confidence = torch.zeros(len(faces))
    if not cleared.all():
        search = _Search(*once_per_face("search", _search, faces[~cleared], device))
        seen[~cleared] |= search.seen
        eyes[~cleared] = search.eyes
        confidence[~cleared] = search.confidence
    error = _error(eyes, faces.eyes)
    meant = (error < _SAME_FACE) | _is_rescaled(eyes, faces.eyes)
    off = meant & (error > OFF)
    astray = off & (error > ASTRAY) & (confidence >= _BEYOND_DOUBT)
    unseen = ~meant & ~seen
    faint = (glance.confidence < _PLAIN) & ~off & ~unseen
    eyes[~off & ~unseen] = torch.nan
    return Evidence(off, astray, faint, unseen, unseen & glance.flat, glance.guessed, eyes, shows_faces=True)


def _shows_faces(faces: Faces, glance: _Glance, device: torch.device) -> bool:
    """Whether a fair share of the images has a plain face: at the marks, or in a sample anywhere."""
    if (glance.confidence >= _PLAIN).float().mean() >= _SHARE_OF_FACES:
        return True
    sample = torch.linspace(0, len(faces) - 1, min(len(faces), _SAMPLED)).round().long()
    search = _Search(*once_per_face("search", _search, faces[sample], device))
    return bool((search.confidence >= _BEYOND_DOUBT).float().mean() >= _SHARE_OF_FACES)


def _error(eyes: Tensor, marks: Tensor) -> Tensor:
    return eye_error(offsets_between(eyes, marks))


def _is_rescaled(eyes: Tensor, marks: Tensor) -> Tensor:
    """(N,) whether the marks would fit these eyes in the same image at another size."""
    scale = (eyes * marks).sum((1, 2), keepdim=True) / marks.square().sum((1, 2), keepdim=True)
    return _error(eyes, marks * scale) < _GLANCE_ERROR


@torch.no_grad()
def _glance(faces: Faces, device: torch.device) -> tuple[Tensor, ...]:
    net = shipped_detector(device).aligner

    def work(images: list[Tensor], chunk: slice) -> _Glance:
        marks = faces.eyes[chunk]
        image_from_crop = COARSE.image_from_crop(marks)
        crops = net.coarse.crops(images, image_from_crop)
        found = net.coarse.read(crops, image_from_crop, marks)
        flat = torch.zeros(len(marks), dtype=torch.bool)
        if len(rows := (found.confidence < _GLANCE).nonzero()[:, 0]):
            flat[rows] = _detail(crops[rows]).cpu() < _FLAT
        guessed = _is_guess(net, images, marks, faces.boxes[chunk])
        return _Glance(found.confidence, _error(found.eyes, marks), flat, guessed)

    with full_precision(device):
        return by_chunks(work, faces, device)


def _detail(crops: Tensor) -> Tensor:
    """(N,) the contrast of eye-sized features in the face's part of coarse crops. Shading and fine noise give none."""
    cells = F.avg_pool2d(crops[..., 6:-6, 6:-6], 2)
    return (cells[..., 1:-1, 1:-1] - F.avg_pool2d(cells, 3, 1)).flatten(1).std(1)


def _is_guess(net: NetAligner, images: Images, marks: Tensor, boxes: Tensor) -> Tensor:
    guessed = torch.zeros(len(marks), dtype=torch.bool)
    rows = (~boxes[:, 0].isnan()).nonzero()[:, 0]
    if len(rows):
        found = net.align_from(select(images, rows), eyes_from_boxes(boxes[rows]))
        guessed[rows] = (found.confidence < CONFIDENT) & (_error(found.eyes, marks[rows]) < _SAME_EYES)
    return guessed


@torch.no_grad()
def _search(faces: Faces, device: torch.device) -> tuple[Tensor, ...]:
    detector = shipped_detector(device)
    with full_precision(device):
        return by_chunks(lambda images, chunk: _search_images(detector, images, faces.eyes[chunk]), faces, device)


def _search_images(detector: Detector, images: Images, marks: Tensor) -> _Search:
    """Align from the marks, and detect in the images where that leaves a doubt."""
    eyes, confidence = detector.aligner.align_from(images, marks)
    error = _error(eyes, marks)
    fine = detector.aligner.fine.refine(images, marks)
    covered = (fine.confidence >= _COVERED) & (_error(fine.eyes, marks) < _COVERED_ERROR)
    seen = covered | ((confidence >= CONFIDENT) & (error < OFF))
    settled = ((confidence >= _CLEAR) & (error < OFF)) | ((confidence >= _BEYOND_DOUBT) & (error < _SAME_FACE))
    row = torch.arange(len(marks))
    if len(open_rows := row[~settled]):
        detected = detector.detect(select(images, open_rows))
        image, detected_eyes, detected_confidence = download(detected.image, detected.eyes, detected.confidence)
        row = torch.cat([row, open_rows[image]])
        eyes = torch.cat([eyes, detected_eyes])
        confidence = torch.cat([confidence, detected_confidence])

    nearest = _Search(seen, torch.full_like(marks, torch.nan), torch.zeros(len(marks)))
    distance = torch.where(_is_rescaled(eyes, marks[row]), _SAME_FACE, torch.inf).minimum(_error(eyes, marks[row]))
    for i in distance.argsort(descending=True, stable=True).tolist():
        if confidence[i] >= _CLEAR:
            nearest.eyes[row[i]] = eyes[i]
            nearest.confidence[row[i]] = confidence[i]
    return nearest
