"""Every name that the package knows: what builds it, which options it takes, and what ships with it.

Nothing here imports torch, so the command line lists the names at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

Role = Literal["recognizer", "remedy", "preset", "aligner", "part"]

_FOLDER = Path(__file__).parents[1] / "weights"
_LFW_TERMS = "MIT; trained on Labeled Faces in the Wild, which states no licence"
_WEB_TERMS = "MIT; trained on the web photos of Sun, Wang and Tang (2013), which are for research"


class StrangerScores(NamedTuple):
    """The mean and the standard deviation of atanh(cosine) between two people."""

    mean: float
    spread: float


@dataclass(frozen=True)
class Weights:
    """A file that ships in the package.

    Attributes:
        sha256: Of the file. A model that holds these weights carries it as its `origin`.
        calibration: For a recognizer: how strangers score, at each blur level of `identification.cohort`.
    """

    file: str
    sha256: str
    licence: str
    calibration: tuple[StrangerScores, ...] = ()

    @property
    def path(self) -> Path:
        """Where it is installed."""
        return _FOLDER / self.file


class NetworkInput(NamedTuple):
    """The crops that a network takes."""

    template: str
    colour: str
    value_range: tuple[float, float]


@dataclass(frozen=True)
class Entry:
    """One name.

    Attributes:
        implementation: Its class, as "module:Class" below the package.
        options: Those of `load_recognizer` that it takes. With any of them given, it starts without `weights`.
        settings: Attributes that set this name apart from others with the same weights.
        input: For a family of networks. Our own recognizers take their template as an argument.
    """

    name: str
    role: Role
    implementation: str
    options: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Weights | None = None
    input: NetworkInput | None = None

    def load_class(self) -> Any:
        """Import its class."""
        module, _, name = self.implementation.partition(":")
        return getattr(import_module(f"coma_torch.{module}"), name)


NETWORK_OPTIONS = ("preset", "template", "colour", "value_range", "batch_size")
_SUBSPACE_OPTIONS = ("template", "components", "equalise")

_GABOR = Weights(
    "gabor.safetensors",
    "2e6af8f5b9d9eb960f8cd8da6b4d2c501418fd4e80a26b7fa94da6a63a9335dc",
    _LFW_TERMS,
    # Measured on ORL, whose uniform conditions make people alike, and rounded up. The last two allow for a gallery
    # photo that is blurred too, which a gallery of one or two people could not show.
    calibration=(
        StrangerScores(0.12, 0.075),
        StrangerScores(0.12, 0.08),
        StrangerScores(0.15, 0.095),
        StrangerScores(0.3, 0.12),
    ),
)
_NET = Weights("net.safetensors", "11dec155f07772a6b4fa9e0e948199e96fa1fc6eca079ec81b5761e5296910c3", _LFW_TERMS)
_MCT = Weights("mct.safetensors", "d1eada81cb4b8d93489b685d9a0d3e0e372a9a3719f6d1909b750329c02f28a4", _LFW_TERMS)
_CASCADE = Weights(
    "cascade.safetensors", "5698449fab7e9d91699c66605b91ecb29b94ac7819c335959ad3fce58b438636", _LFW_TERMS
)
_INPAINTER = Weights(
    "inpainter.safetensors", "8672c9ce5312c6945cf33df141b7466a8551fea86689acfbcfb1f6908b90036f", _WEB_TERMS
)

_ENTRIES = (
    Entry("eigenface", "recognizer", "recognition.classical.subspace:Eigenface", _SUBSPACE_OPTIONS),
    Entry("fisherface", "recognizer", "recognition.classical.fisherface:Fisherface", _SUBSPACE_OPTIONS),
    Entry("e-fisherface", "recognizer", "recognition.classical.fisherface:EFisherface", _SUBSPACE_OPTIONS),
    Entry("gabor", "recognizer", "recognition.classical.gabor:Gabor", ("template", "components"), weights=_GABOR),
    Entry("composite", "recognizer", "recognition.classical.composite:Composite", ("components",)),
    Entry("robust", "recognizer", "recognition.classical.robust:Robust"),
    Entry("perturb", "remedy", "recognition.remedies:PerturbedGallery"),
    Entry("recrop", "remedy", "recognition.remedies:Recrop"),
    Entry("retune", "remedy", "recognition.remedies:Retune"),
    Entry("realign", "remedy", "recognition.remedies:Realign"),
    Entry("head", "remedy", "recognition.networks.head:LinearHead"),
    # InsightFace's ArcFace models.
    Entry(
        "arcface", "preset", "recognition.networks.embedder:Embedder", input=NetworkInput("arcface", "rgb", (-1.0, 1.0))
    ),
    Entry("net", "aligner", "alignment.net:NetAligner", weights=_NET),
    Entry("mct", "aligner", "alignment.mct:MctAligner", weights=_MCT),
    Entry("mct-exhaustive", "aligner", "alignment.mct:MctAligner", settings={"search": "exhaustive"}, weights=_MCT),
    Entry("haar", "aligner", "alignment.haar:HaarAligner"),
    Entry("edge", "aligner", "alignment.edge:EdgeAligner"),
    Entry("none", "aligner", "alignment.base:NoAligner"),
    Entry("cascade", "part", "detection.cascade:Cascade", weights=_CASCADE),
    Entry("inpainter", "part", "identification.inpainter:Inpainter", weights=_INPAINTER),
    Entry("detector", "part", "detection.detector:Detector"),
    Entry("gallery", "part", "identification.gallery:Gallery"),
    Entry("lut-booster", "part", "alignment.booster:LutBooster"),
)

REGISTRY = {entry.name: entry for entry in _ENTRIES}
"""A stored model's `kind` is its name here."""


def names(role: Role) -> list[str]:
    """The names with that role."""
    return [entry.name for entry in _ENTRIES if entry.role == role]


def find(name: str, role: Role) -> Entry | None:
    """The entry of a name as a user types it, in any letter case."""
    entry = REGISTRY.get(name.lower())
    return entry if entry and entry.role == role else None


def split_remedies(text: str) -> tuple[str, list[Entry]]:
    """A recognizer's name without its remedies, and those in the order in which they wrap it.

    >>> base, remedies = split_remedies("a+b.onnx+head+realign")
    >>> base, [remedy.name for remedy in remedies]
    ('a+b.onnx', ['head', 'realign'])
    """
    inner, _, last = text.rpartition("+")
    remedy = find(last, "remedy")
    if not inner or remedy is None:
        return text, []
    base, earlier = split_remedies(inner)
    return base, [*earlier, remedy]


def weights_with(sha256: str | None) -> Weights | None:
    """The shipped weights that have this checksum."""
    return next((entry.weights for entry in _ENTRIES if entry.weights and entry.weights.sha256 == sha256), None)
