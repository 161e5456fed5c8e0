"""The commands' arguments. Nothing here imports torch, so that help is instant."""

from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from os.path import expanduser
from typing import Any

from coma_torch import __version__
from coma_torch.models.registry import names
from coma_torch.runtime.errors import require

_FACES = "a manifest or another list of faces, a folder with a sub-folder per person, a folder of images, or one image"
_RECOGNIZER = (
    f"{', '.join(names('recognizer'))}, a saved, ONNX, torch.export or TorchScript file, or module:object; "
    f"add one of +{', +'.join(names('remedy'))} for a remedy"
)
_ALIGNER = f"{', '.join(names('aligner'))}, a saved file, or module:object"
_DETECTOR = f"{', '.join(names('detector'))}, a saved file, or module:object (default: proposer)"

SWEPT_BY_DEFAULT = ("fisherface", "e-fisherface")


class _Once(Action):
    """Stores a flag's value and notes it in `flags`. argparse alone would drop all values but the last."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None) -> None:
        if flag:
            earlier = getattr(namespace, self.dest)
            require(
                self.dest not in namespace.flags or earlier == values,
                f"{flag} is given twice, as {earlier} and as {values}. It takes one value.",
            )
            namespace.flags |= {self.dest}
        setattr(namespace, self.dest, values)


def _path(group: Any, flag: str, **options: Any) -> None:
    """An argument that may name a file. No shell expands the ~ in --out=~/x or in a config."""
    group.add_argument(flag, type=expanduser, **options)


def _switch(group: Any, flag: str, text: str, default: bool = False) -> None:
    group.add_argument(flag, action=BooleanOptionalAction, default=default, help=text)


def _faces(parser: ArgumentParser) -> None:
    _path(parser, "faces", nargs="?", metavar="FACES", help=_FACES)
    group = parser.add_argument_group("reading FACES")
    group.add_argument(
        "--eyes", metavar="X,Y,X,Y", help="one eye position, or a template's name, for pre-cropped images"
    )
    _path(group, "--images", metavar="DIR", help="where the list's images are (default: beside it)")
    for split in ("train", "gallery", "probe"):
        _path(group, f"--{split}-list", metavar="FILE", help=f"the names of the {split} images, as in FERET")
    _switch(group, "--trust-marks", "do not check that the marks lie on faces")


def _recognizer_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("recognizer options")
    group.add_argument("--template", help="shan, ban, arcface, insightface, csu, or WIDTHxHEIGHT:X,Y,X,Y")
    group.add_argument("--components", type=int, metavar="N", help="of PCA")
    group.add_argument("--equalise", action=BooleanOptionalAction, help="equalise histograms inside the mask")
    group.add_argument("--preset", help="a network's input: arcface is InsightFace's 112x112 RGB in -1..1")
    group.add_argument("--colour", help="a network's channels: rgb (default), bgr or grey")
    group.add_argument(
        "--value-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="a network's (default: found by trial)"
    )
    group.add_argument(
        "--check-input",
        action=BooleanOptionalAction,
        help="stop if another value range is clearly better (default: on)",
    )
    group.add_argument("--batch-size", type=int, metavar="N", help="crops per call of a network")
    _path(group, "--embedder", metavar="NAME", help="your network, for a saved file that was built on it")


def _report_options(parser: ArgumentParser, default: str) -> None:
    _path(parser, "--out", metavar="DIR", help=f"default: {default}")
    parser.add_argument("--figures", action="append", choices=["pdf", "svg"], help="also write the figures as files")


def _sweep(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(
        parser,
        "--recognizer",
        action="append",
        metavar="NAME",
        help=f"{_RECOGNIZER} (default: {' and '.join(SWEPT_BY_DEFAULT)})",
    )
    _report_options(parser, "a new coma-sweep folder. An unfinished sweep in DIR is resumed")
    _switch(parser, "--show-faces", "show the probes that suffer most in the report")
    _switch(parser, "--quick", "100 sampled probes and a range of 3, for slow models")
    parser.add_argument("--sample", type=int, metavar="N", help="score only N probes")
    group = parser.add_argument_group("eye errors, in 1/28 of the eye distance")
    _switch(group, "--paper-axes", "translation, rotation and scale (default: on)", default=True)
    group.add_argument("--range", type=float, metavar="D", help="of the paper's axes (default: 4)")
    group.add_argument("--step", type=float, default=1.0, metavar="D", help="default: 1")
    group.add_argument("--sigma", type=float, default=1.0, metavar="S", help="of the weights in r* (default: 1)")
    group.add_argument("--jitter", type=float, metavar="S", help="also move every mark on its own, by this sigma")
    group.add_argument(
        "--worst", type=float, metavar="RADIUS", help="also take each probe's worst case within a radius"
    )
    _path(group, "--measured", metavar="FILE", help="also draw errors from a second set of marks, as from coma align")
    group.add_argument("--draws", type=int, default=100, metavar="N", help="of --jitter and --measured (default: 100)")
    _path(group, "--offsets", metavar="FILE.npy", help="also your own (S, 2, 2) offsets")
    group = parser.add_argument_group("measures")
    group.add_argument("--rank", type=int, default=1, metavar="K", help="report rank-K")
    group.add_argument(
        "--far", type=float, metavar="RATE", help="report verification at this false-accept rate, such as 0.01"
    )
    _path(group, "--pairs", metavar="FILE", help="verify LFW-style pairs, and use no gallery")
    group.add_argument(
        "--scores", action=BooleanOptionalAction, help="score every crop, and keep ranks, scores and drift"
    )
    _switch(group, "--budget", "find the eye errors that cost 1 and 5 points")
    group.add_argument("--widths", type=float, nargs="+", metavar="PX", help="cross the budget with these face widths")
    _recognizer_options(parser)


def _fit(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(parser, "--recognizer", default="e-fisherface", metavar="NAME", help=f"{_RECOGNIZER} (default: e-fisherface)")
    _path(parser, "--out", metavar="FILE", help="the saved recognizer")
    _recognizer_options(parser)


def _align(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(parser, "--aligner", default="net", metavar="NAME", help=f"{_ALIGNER} (default: net)")
    _path(parser, "--out", metavar="FILE.csv", help="a manifest with eyes and confidence")
    _path(parser, "--crops", metavar="DIR", help="also write the aligned crops")
    parser.add_argument("--template", default="arcface", help="of the crops (default: arcface)")
    _detection(parser)


def _detection(parser: ArgumentParser) -> None:
    _switch(parser, "--every-face", "a row for each face, not only the most confident of an image")
    parser.add_argument(
        "--smallest", type=float, metavar="PX", help="the least face width (default: 13, more in large photos)"
    )
    parser.add_argument("--detector", "--cascade", type=expanduser, metavar="NAME", help=_DETECTOR)
    group = parser.add_argument_group("when FACES is a video or an animated image")
    group.add_argument(
        "--frames", type=float, nargs="?", const=25, metavar="FPS", help="take a folder as a video's frames (at 25)"
    )
    _path(group, "--summary", metavar="FILE.csv", help="a row per track (default: beside --out, as .tracks.csv)")
    _path(group, "--draw", metavar="FILE.mp4", help="also write a copy with boxes and names drawn in")


def _identify(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(parser, "--gallery", metavar="FACES", help="the people to name, or a file from coma enrol")
    _path(parser, "--recognizer", metavar="NAME", help=f"{_RECOGNIZER} (default: robust, as shipped)")
    _path(
        parser, "--out", metavar="FILE.csv", help="path, identity, score and box; an unknown person's identity is empty"
    )
    parser.add_argument(
        "--far", type=float, default=0.01, metavar="RATE", help="the share of strangers named (default: 0.01)"
    )
    parser.add_argument(
        "--threshold", type=float, metavar="COSINE", help="the least similarity to name, in place of --far"
    )
    _detection(parser)
    _recognizer_options(parser)


def _enrol(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(parser, "--out", metavar="FILE", help="a new gallery file")
    _path(parser, "--update", metavar="FILE", help="a gallery file to add FACES to, or to remove people from")
    parser.add_argument("--remove", action="append", metavar="NAME", help="forget this person")
    _path(parser, "--recognizer", metavar="NAME", help=f"{_RECOGNIZER} (default: robust, as shipped)")
    _recognizer_options(parser)


def _compare(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(
        parser,
        "--aligner",
        action="append",
        metavar="NAME",
        help=f"marked, a CSV of eyes, {_ALIGNER} (default: marked, none, edge, haar, mct, net)",
    )
    _path(parser, "--recognizer", default="composite", metavar="NAME", help=f"{_RECOGNIZER} (default: composite)")
    parser.add_argument("--widths", type=float, nargs="+", default=[53, 28, 13], metavar="PX", help="default: 53 28 13")
    _switch(parser, "--as-they-are", "do not shrink or degrade the images")
    parser.add_argument(
        "--boxes", choices=["simulated", "detector", "given"], default="simulated", help="default: simulated"
    )
    parser.add_argument("--far", type=float, metavar="RATE", help="also report verification at this false-accept rate")
    _path(parser, "--detector", metavar="NAME", help=f"for --boxes detector: {_DETECTOR}")
    parser.add_argument("--draws", type=int, default=3, metavar="N", help="of noise and boxes per probe (default: 3)")
    _report_options(parser, "a new coma-compare folder")
    _recognizer_options(parser)


def _train(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(parser, "--more-faces", action="append", metavar="FACES", help="another list or folder to train on too")
    models = ["net", "net-tiny", "net-fine", "proposer", "mct", "cascade", "gabor", "inpainter"]
    parser.add_argument("--model", choices=models, help="what to train")
    _path(parser, "--out", metavar="DIR", help="for the model, logs and checkpoints; an unfinished run is resumed")
    parser.add_argument(
        "--set", action="append", metavar="KEY=VALUE", help="one of the model's options, such as epochs=4"
    )
    parser.add_argument("--clutter", type=int, default=3000, metavar="N", help="face-free tiles (default: 3000)")


def _harden(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(parser, "--recognizer", metavar="NAME", help="sface, an ONNX or torch.export file, or module:object")
    _path(parser, "--out", metavar="FILE.onnx", help="the tuned network, as .onnx or .pt2; a stopped run is resumed")
    parser.add_argument("--minutes", type=float, default=10, metavar="M", help="the time to spend (default: 10)")
    parser.add_argument("--samples", type=int, metavar="N", help="stop after N samples (default: 100 per face)")
    parser.add_argument("--widths", type=float, nargs="+", metavar="PX", help="aim at these face widths (default: all)")
    _path(parser, "--measured", metavar="FILE", help="aim at the errors of a second set of marks, as from coma align")
    _recognizer_options(parser)


def _export(parser: ArgumentParser) -> None:
    _path(parser, "recognizer", nargs="?", metavar="NAME", help=f"net or a saved one, or a recognizer: {_RECOGNIZER}")
    _path(parser, "--out", metavar="FILE.onnx", help="the file to deploy")
    _recognizer_options(parser)


def _report(parser: ArgumentParser) -> None:
    _path(parser, "runs", nargs="*", metavar="DIR", help="folders of sweeps, or of comparisons")
    parser.add_argument("--sigma", type=float, metavar="S", help="weight r* anew")
    parser.add_argument("--rank", type=int, metavar="K", help="report rank-K")
    parser.add_argument("--far", type=float, metavar="RATE", help="report verification at this false-accept rate")
    _report_options(parser, "DIR itself to redraw it unchanged or with --overwrite, else a new coma-report folder")


def _sheet(parser: ArgumentParser) -> None:
    _faces(parser)
    _path(parser, "--out", metavar="FILE.png", help="the sheet")
    parser.add_argument("--count", type=int, default=48, metavar="N", help="faces to show (default: 48)")


def _demo(parser: ArgumentParser) -> None:
    _report_options(parser, "a new coma-demo folder")


_COMMANDS = {
    "demo": (_demo, "show the curse and its remedies on the ORL faces"),
    "sweep": (_sweep, "measure what eye errors cost a recognizer"),
    "harden": (_harden, "tune a network for small, blurred and mis-aligned faces"),
    "export": (_export, "write a recognizer or the aligner as ONNX"),
    "fit": (_fit, "fit a recognizer and save it"),
    "align": (_align, "find the eyes, and write a manifest and crops"),
    "enrol": (_enrol, "save a gallery of people, or change one"),
    "identify": (_identify, "name the faces in images"),
    "compare": (_compare, "compare aligners by face width"),
    "train": (_train, "train an aligner, the detector, or another model that ships"),
    "report": (_report, "redraw or overlay saved runs"),
    "sheet": (_sheet, "draw the marks on their images, to check them by eye"),
}


def build() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """The parser, and each command's own."""
    parser = ArgumentParser(
        prog="coma", description="Measure face mis-alignment, and win the loss back.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"coma_torch {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {}
    for name, (add_arguments, summary) in _COMMANDS.items():
        description = summary[0].upper() + summary[1:] + "."
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        command.register("action", None, _Once)
        command.set_defaults(flags=frozenset(), configured=frozenset())
        add_arguments(command)
        _every_command(command)
        parsers[name] = command
    return parser, parsers


def _every_command(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("every command")
    _path(group, "--config", metavar="FILE.yaml", help="any of these options; flags override it")
    group.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: CUDA if present)")
    group.add_argument("--devices", type=int, default=1, metavar="N", help="share the work between N GPUs or processes")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="of splits, samples and intervals (default: 0)")
    _switch(group, "--overwrite", "replace earlier output")
    _switch(group, "--progress", "show progress bars (default: on)", default=True)
