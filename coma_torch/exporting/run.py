"""`export`: one ONNX file that runs without torch."""

from pathlib import Path

from coma_torch.alignment.base import Aligner
from coma_torch.alignment.net import NetAligner
from coma_torch.exporting.net import net_as_onnx
from coma_torch.exporting.onnx_writer import require_onnx
from coma_torch.exporting.recognizers import recognizer_as_onnx
from coma_torch.recognition.base import Recognizer
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path, write_bytes


def export(model: Recognizer | Aligner, path: PathLike) -> Path:
    """Write a recognizer or `net` as ONNX, once ONNX Runtime has given torch's answers. It needs the "onnx" extra.

    A recognizer's file is `model(crops)`: from `crops` (B, C, H, W), float32 in 0..1 and grey or RGB, to `features`
    (B, D) of unit length. `net`'s takes an `image` (H, W, 3), uint8 RGB, and `boxes` (N, 4) as float32 (x, y, w, h),
    and gives `marks` (N, 5, 2) and `confidence` (N,).

    Args:
        model: A fitted recognizer that crops each probe once, or a `net` aligner.
        path: The file, which ends in .onnx. One that exists is replaced.

    Returns:
        The file's path.

    Example:
        >>> import tempfile
        >>> import coma_torch as coma
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = coma.export(coma.Eigenface().fit(coma.load_orl().train[:10]), f"{folder}/eigenface.onnx")
        ...     coma.load_recognizer(file).template.size
        (64, 64)
    """
    file = as_path(path)
    require(file.suffix.lower() == ".onnx", f"{file} must end in .onnx.")
    require_onnx("Exporting")
    if isinstance(model, Recognizer):
        exported = recognizer_as_onnx(model)
    elif isinstance(model, NetAligner):
        exported = net_as_onnx(model)
    else:
        raise InputError(f"{getattr(model, 'name', type(model).__name__)} cannot be exported. Recognizers and net can.")
    write_bytes(file, exported.SerializeToString())
    return file
