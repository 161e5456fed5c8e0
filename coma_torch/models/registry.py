"""Every name that the package knows: what builds it, which options it takes, and what ships with it.

Nothing here imports torch, so the command line lists the names at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

Role = Literal["recognizer", "remedy", "preset", "aligner", "detector", "part"]

_FOLDER = Path(__file__).parents[1] / "weights"
_LFW_TERMS = "MIT; trained on Labeled Faces in the Wild, which states no licence"
_WEB_TERMS = "MIT; trained on the web photos of Sun, Wang and Tang (2013), which are for research"
_LFW_AND_WEB_TERMS = f"{_WEB_TERMS}, and on Labeled Faces in the Wild, which states no licence"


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


class HubFile(NamedTuple):
    """Somebody else's model on the Hugging Face hub.

    Attributes:
        checksums: The SHA-256 of each file that is accepted, by its name. The first is the one that is downloaded.
    """

    repository: str
    checksums: Mapping[str, str]
    licence: str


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
    hub_file: HubFile | None = None

    def load_class(self) -> Any:
        """Import its class."""
        module, _, name = self.implementation.partition(":")
        return getattr(import_module(f"coma_torch.{module}"), name)


NETWORK_OPTIONS = ("preset", "template", "colour", "value_range", "batch_size", "check_input")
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
_NET = Weights(
    "net.safetensors", "153e7a91914557b800ae0ac61d58ecacb04c8e0b4cb2a5626ae266f3e45ab747", _LFW_AND_WEB_TERMS
)
_MCT = Weights("mct.safetensors", "d1eada81cb4b8d93489b685d9a0d3e0e372a9a3719f6d1909b750329c02f28a4", _LFW_TERMS)
_CASCADE = Weights(
    "cascade.safetensors", "5698449fab7e9d91699c66605b91ecb29b94ac7819c335959ad3fce58b438636", _LFW_TERMS
)
_INPAINTER = Weights(
    "inpainter.safetensors", "d3b65a5152110eee74ab6552d496c3058e6b350addb973b46e59abadc4ea97ed", _WEB_TERMS
)
_PROPOSER = Weights(
    "proposer.safetensors", "45a354455a0d615471b64bd62dc3096279a81bcc99fa15eb2543b6001016bc85", _LFW_AND_WEB_TERMS
)
_SFACE = HubFile(
    "opencv/face_recognition_sface",
    {
        "face_recognition_sface_2021dec.onnx": "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        "face_recognition_sface_2021dec_int8bq.onnx": (
            "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee"
        ),
    },
    "Apache-2.0",
)
_YUNET = HubFile(
    "opencv/face_detection_yunet",
    {
        "face_detection_yunet_2023mar.onnx": "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        "face_detection_yunet_2023mar_int8bq.onnx": "49f000ec501fef24739071fc7e68267d32209045b6822c0c72dce1da25726f10",
    },
    "MIT",
)

_ENTRIES = (
    Entry("eigenface", "recognizer", "recognition.classical.subspace:Eigenface", _SUBSPACE_OPTIONS),
    Entry("fisherface", "recognizer", "recognition.classical.fisherface:Fisherface", _SUBSPACE_OPTIONS),
    Entry("e-fisherface", "recognizer", "recognition.classical.fisherface:EFisherface", _SUBSPACE_OPTIONS),
    Entry("gabor", "recognizer", "recognition.classical.gabor:Gabor", ("template", "components"), weights=_GABOR),
    Entry("composite", "recognizer", "recognition.classical.composite:Composite", ("components",)),
    Entry("robust", "recognizer", "recognition.classical.robust:Robust"),
    Entry(
        "sface",
        "recognizer",
        "recognition.networks.embedder:Embedder",
        NETWORK_OPTIONS,
        input=NetworkInput("arcface", "rgb", (0.0, 255.0)),
        hub_file=_SFACE,
    ),
    Entry("perturb", "remedy", "recognition.remedies:PerturbedGallery"),
    Entry("recrop", "remedy", "recognition.remedies:Recrop"),
    Entry("retune", "remedy", "recognition.remedies:Retune"),
    Entry("realign", "remedy", "recognition.remedies:Realign"),
    Entry("matched", "remedy", "recognition.matched:MatchedGallery"),
    Entry("head", "remedy", "recognition.networks.head:LinearHead"),
    # InsightFace's ArcFace models.
    Entry(
        "arcface", "preset", "recognition.networks.embedder:Embedder", input=NetworkInput("arcface", "rgb", (-1.0, 1.0))
    ),
    Entry("net", "aligner", "alignment.net:NetAligner", weights=_NET),
    Entry("mct", "aligner", "alignment.mct:MctAligner", weights=_MCT),
    Entry("mct-exhaustive", "aligner", "alignment.mct:MctAligner", settings={"search": "exhaustive"}, weights=_MCT),
    Entry("yunet", "aligner", "alignment.yunet:YuNetAligner", hub_file=_YUNET),
    Entry("haar", "aligner", "alignment.haar:HaarAligner"),
    Entry("edge", "aligner", "alignment.edge:EdgeAligner"),
    Entry("none", "aligner", "alignment.base:NoAligner"),
    Entry("proposer", "detector", "detection.proposer:Proposer", weights=_PROPOSER),
    Entry("cascade", "detector", "detection.cascade:Cascade", weights=_CASCADE),
    Entry("yunet", "detector", "detection.external:YuNet", hub_file=_YUNET),
    Entry("inpainter", "part", "identification.inpainter:Inpainter", weights=_INPAINTER),
    Entry("detector", "part", "detection.detector:TwoStageDetector"),
    Entry("gallery", "part", "identification.gallery:Gallery"),
    Entry("lut-booster", "part", "alignment.booster:LutBooster"),
)

NETWORK_SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript")
"""Of the files that may hold a user's network."""

REGISTRY = {entry.name: entry for entry in _ENTRIES}
"""A stored model's `kind` is its name here. Of a name with two roles, `find` gives either."""


def names(role: Role) -> list[str]:
    """The names with that role."""
    return [entry.name for entry in _ENTRIES if entry.role == role]


def find(name: str, role: Role) -> Entry | None:
    """The entry of a name as a user types it, in any letter case."""
    return next((entry for entry in _ENTRIES if entry.name == name.lower() and entry.role == role), None)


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
