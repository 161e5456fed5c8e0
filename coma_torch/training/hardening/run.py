"""`harden`: a network and unnamed face photos in, a tuned network out."""

import itertools
import math
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from torch import Tensor

from coma_torch.data.copies.search import first_copies
from coma_torch.data.faces import Faces
from coma_torch.data.readers.load import FacesLike, load_faces
from coma_torch.detection.roles import with_marks
from coma_torch.evaluation.widths import checked_widths, own_width
from coma_torch.exporting.drop_in import drop_in_file
from coma_torch.geometry.error_models import ErrorModel, Measured
from coma_torch.models.fingerprints import DIGEST
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path, write_bytes
from coma_torch.runtime.limits import MAX_MINUTES
from coma_torch.runtime.storage import checksum
from coma_torch.training.hardening.assessment import Assessment, HardeningReport
from coma_torch.training.hardening.module import Budget, Hardening
from coma_torch.training.hardening.samples import Canvases, bands_for, canvas_layout
from coma_torch.training.hardening.student import Student
from coma_torch.training.runner import CHECKPOINT_FILE, RECORD_FILE, Record, fit, held

# Round numbers.
FEWEST_FACES = 50
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 160
_FEWEST_ASSESSED = 64
_ASSESSED_PER_MINUTE = 16  # of the held-out faces, so that the report leaves a short run most of its time
_SAMPLES_PER_FACE = 100
_MOST_CANVAS_BYTES = 2**31
_LEAST_TRAINING_SHARE = 0.5  # of the minutes, however long the rest takes
_CHECKPOINT_SHARE = 0.02  # of the minutes
_CLOSING_TIME = 1.3  # for the report and the file, over the time of the first assessment
_LEAST_WIDTH = 24  # of the median face, in pixels: a smaller one has no sharp embedding to teach


class Hardened(Embedder):
    """A tuned network, as `harden` gives it. It is a recognizer like the original.

    Attributes:
        report: Before and after, on held-out faces.
        samples: How many it trained on.
        notes_on_faces: What was decided about the faces.
    """

    report: HardeningReport
    samples: int
    notes_on_faces: tuple[str, ...]
    _source: tuple[object]  # in a tuple, so that a module does not become a part of this one

    def save(self, path: PathLike, half: bool = False) -> None:
        """Write a file that takes the original's place, with the same input, output and layers.

        Args:
            path: Ends in .onnx or .pt2. One that exists is replaced.
            half: Not supported.
        """
        require(not half, "A hardened network keeps the original's precision.")
        write_bytes(path, drop_in_file(self, self._source[0], as_path(path)))


def harden(
    model: Recognizer,
    faces: FacesLike,
    *,
    minutes: float = 10,
    samples: int | None = None,
    widths: Sequence[float] = (),
    errors: ErrorModel | None = None,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    devices: int = 1,
    overwrite: bool = False,
    progress: bool = False,
) -> Hardened:
    """Tune a copy of a network to give small, blurred and mis-aligned faces the embeddings of sharp ones.

    This is E-Fisherface for networks, and needs no names. It runs on the model's device. Some faces are held out for
    the result's `report`; if that shows no success, there is a warning.

    Args:
        model: An `Embedder` of a module, or an ONNX or torch.export file from `load_recognizer`. It is not changed.
        faces: Sharp photos, as `load_faces` takes them: 50 or more, and thousands for the full gain.
        minutes: The time to spend, with the preparation and the report.
        samples: Stop earlier, after so many. By default 100 for each face. A run that ends so is repeatable.
        widths: Aim at faces of these widths, in pixels. By default at all from 10 px up.
        errors: Aim at these errors in the marks, such as `Measured.between(true, found)`.
        seed: Of the samples, and of which faces are held out.
        checkpoint: A folder for the training's state. The same call resumes from it.
        devices: The number of GPUs or processes. Lightning starts the others by running your program again.
        overwrite: Start afresh, whatever the `checkpoint` folder holds.
        progress: Show progress bars.

    Returns:
        The tuned recognizer. `save("tuned.onnx")` writes the file to deploy, and `print(tuned.report)` the change.

    Raises:
        InputError: Before the long work, for too few faces or a network that cannot be trained.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> _ = torch.manual_seed(0)
        >>> layers = torch.nn.Conv2d(1, 8, 8, 8), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(200, 32)
        >>> model = coma.Embedder(torch.nn.Sequential(*layers), "ban", "grey")
        >>> tuned = coma.harden(model, coma.load_orl()[:80], samples=160)
        >>> tuned.report.succeeded
        True
    """
    start = time.monotonic()
    original = _checked_network(model)
    widths = checked_widths(widths)
    require(
        0 < minutes <= MAX_MINUTES, f"minutes is {minutes}. It must lie above 0, up to the limit of {MAX_MINUTES:,}."
    )
    require(samples is None or samples >= 1, f"samples is {samples}. Give 1 or more.")
    training, held_out = _split(_usable(faces, original, seed, progress), seed)
    original.settle_input(training)
    student = Student(original)
    with _training_folder(checkpoint) as folder:
        assessing_start = time.monotonic()
        assessed = _some(held_out, max(_FEWEST_ASSESSED, round(_ASSESSED_PER_MINUTE * minutes)), seed)
        rivals = _some(training, _MOST_HELD_OUT, seed)
        assessment = Assessment(original, assessed, rivals, widths, errors, seed)
        assessing_seconds = time.monotonic() - assessing_start

        def build_module() -> Hardening:
            canvases = Canvases(training, original.template, original.channels)
            reserved = _CHECKPOINT_SHARE * 60 * minutes + _CLOSING_TIME * assessing_seconds
            left = 60 * minutes - (time.monotonic() - start) - reserved
            budget = Budget(
                max(left, _LEAST_TRAINING_SHARE * 60 * minutes), samples or _SAMPLES_PER_FACE * len(training)
            )
            return Hardening(student, canvases, bands_for(widths), errors, budget, minutes, seed, progress)

        options = {"minutes": minutes, "samples": samples, "widths": widths, "errors": _described(errors)}
        record = Record({"hardened": _checksum(student, training), "seed": int(seed)}, options)
        module = fit(build_module, folder, record, original.device, devices, overwrite, progress=False)

    student.to(torch.device("cpu"))  # where Lightning leaves the changes
    share = assessment.share_to_keep(_tuned(student, module.changes))
    tuned = _tuned(student, [share * change for change in module.changes])
    tuned.ancestors = (original.signature().cpu(), *original.ancestors)
    tuned._source = (original.external,)
    tuned.samples = int(module.samples_seen)
    tuned.notes_on_faces = training.notes
    tuned.report = assessment.report(tuned)
    if not tuned.report.succeeded:
        warnings.warn(tuned.report.finding, stacklevel=2)
    return tuned


def _tuned(student: Student, changes: Iterable[Tensor]) -> Hardened:
    tuned = student.original.with_network(student.tuned_network(changes), Hardened).to(student.original.device)
    assert isinstance(tuned, Hardened)
    return tuned


def _checked_network(model: object) -> Embedder:
    if isinstance(model, Embedder):
        return model
    if isinstance(model, Recognizer):
        raise InputError(f"{model.name} cannot be hardened. Give a network, with no remedy; classical ones are fitted.")
    raise InputError("harden takes a recognizer. Wrap your own module in coma.Embedder.")


def _usable(faces: FacesLike, original: Embedder, seed: int, progress: bool) -> Faces:
    """The rows that have a clear face, of those that fit in memory as canvases."""
    if not isinstance(faces, Faces):
        faces = load_faces(faces, need_identities=False)
    _require_enough(len(faces), "in all")
    most = _MOST_CANVAS_BYTES // (original.channels * len(canvas_layout(original.template).pixels))
    if len(faces) > most:
        faces = _some(faces, most, seed).noting(f"Of {len(faces):,} faces, a random {most:,} were used.")
    faces = with_marks(faces, "train", original.device, progress)
    width = own_width(faces)
    require(
        width >= _LEAST_WIDTH,
        f"{faces.origins[0]}: the median face is {width:g} px wide. Hardening learns from sharp faces of "
        f"{_LEAST_WIDTH} px or more, which it shrinks itself.",
    )
    return faces


def _require_enough(count: int, what: str) -> None:
    require(count >= FEWEST_FACES, f"Hardening needs {FEWEST_FACES} different faces or more, and has {count} {what}.")


def _split(faces: Faces, seed: int) -> tuple[Faces, Faces]:
    """Training and held-out faces, without copies. A person or a group stays on one side."""
    faces = faces[first_copies(faces.fingerprints()) == torch.arange(len(faces))]
    _require_enough(len(faces), "once copies are left out")
    rows_of_unit: dict[object, list[int]] = {}
    for row, (name, group) in enumerate(zip(faces.identities, faces.groups, strict=True)):
        rows_of_unit.setdefault(name or group or row, []).append(row)
    units = list(rows_of_unit.values())
    require(len(units) > 1, f"{faces.origins[0]}: all faces are of one person or track, so none can be held out.")
    shuffled = [units[unit] for unit in _random_order(len(units), seed)]
    count = min(_MOST_HELD_OUT, math.ceil(_HELD_OUT_SHARE * len(units)))
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*shuffled[:count]))
    held_out = [row for row in in_turns if row is not None][:_MOST_HELD_OUT]
    return faces[sorted(itertools.chain(*shuffled[count:]))], faces[sorted(held_out)]


def _some(faces: Faces, most: int, seed: int) -> Faces:
    return faces[sorted(_random_order(len(faces), seed)[:most])]


def _random_order(count: int, seed: int) -> list[int]:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed)).tolist()


@contextmanager
def _training_folder(checkpoint: PathLike | None) -> Iterator[Path]:
    if checkpoint is None:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    else:
        with held(as_path(checkpoint)):
            yield as_path(checkpoint)


def clear_training(folder: Path) -> None:
    """Remove what `harden` keeps in a `checkpoint` folder, and the folder if nothing else is in it."""
    for pattern in (CHECKPOINT_FILE, RECORD_FILE, "logs/version_*/metrics.csv", "logs/version_*/hparams.yaml"):
        for file in folder.glob(pattern):
            file.unlink()
    for emptied in (*folder.glob("logs/version_*"), folder / "logs", folder):
        with suppress(OSError):
            emptied.rmdir()


def _described(errors: ErrorModel | None) -> str:
    return checksum("", {"offsets": errors.offsets}) if isinstance(errors, Measured) else repr(errors)


def _checksum(student: Student, faces: Faces) -> str:
    weights = dict(student.network.state_dict())
    return checksum(student.original.describe_input(), weights | {"faces": faces.fingerprints()[:, DIGEST]})
