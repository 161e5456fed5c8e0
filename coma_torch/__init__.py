"""Measure what face mis-alignment costs a recognizer, win it back, and align faces as small as 13 px."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `coma --help` does not wait for torch.
_EXPORTS = {
    "errors": ["InputError"],
    "loading": ["load"],
    "distributed": ["across_processes"],
    "geometry.templates": ["Template", "TEMPLATES"],
    "geometry.offsets": ["Jitter", "Ring", "Measured", "neighbour_offsets", "star_offsets"],
    "geometry.view": ["View"],
    "ops.census": ["census"],
    "data.faces": ["Faces"],
    "data.load": ["load_faces"],
    "data.manifest": ["write_manifest"],
    "data.orl": ["load_orl"],
    "data.pairs": ["load_pairs"],
    "alignment.base": ["Aligner", "Alignment"],
    "alignment.booster": ["LutBooster"],
    "alignment.catalogue": ["load_aligner", "load_detector"],
    "alignment.finding": ["find_eyes"],
    "recognition.base": ["Recognizer"],
    "recognition.catalogue": ["load_recognizer"],
    "recognition.composite": ["Composite"],
    "recognition.embedder": ["Embedder", "LinearHead"],
    "recognition.gabor": ["Gabor"],
    "identification.gallery": ["Gallery"],
    "recognition.remedies": ["PerturbedGallery", "Recrop", "Retune", "Realign"],
    "recognition.robust": ["Robust"],
    "recognition.subspace": ["Eigenface", "Fisherface", "EFisherface"],
    "evaluation.axes": ["paper_axes", "sampled_axis", "worst_axis", "given_axis"],
    "evaluation.compare": ["compare"],
    "evaluation.comparison": ["Comparison"],
    "evaluation.metrics": ["equal_error_rate", "tar_at_far"],
    "evaluation.result": ["SweepResult", "load_run"],
    "evaluation.sweep": ["sweep"],
    "training.augment": ["RandomMisalignment"],
    "training.monitor": ["MisalignmentRobustness", "MisalignmentMonitor"],
    "report.aligners": ["plot_errors"],
    "report.curves": ["plot_translation", "plot_tolerance"],
    "report.folder": ["save_run"],
    "report.sheet": ["contact_sheet"],
    "report.text": ["latex_table"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'coma_torch' has no attribute {name!r}")
    return getattr(import_module(f"coma_torch.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
