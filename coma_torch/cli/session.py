"""What every command needs: its device and processes, its faces and recognizers, and a way to speak."""

import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from coma_torch.data.faces import Faces
from coma_torch.data.load import load_faces
from coma_torch.devices import choose_device
from coma_torch.distributed import across_processes, gather, is_first
from coma_torch.errors import require
from coma_torch.files import claim
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.catalogue import load_recognizer

_RECOGNIZER_OPTIONS = (
    "template",
    "components",
    "equalise",
    "preset",
    "colour",
    "value_range",
    "batch_size",
    "embedder",
)
_OUTPUTS = ("out", "crops", "command")


@dataclass
class Session:
    """One run of one command."""

    arguments: Namespace
    device: torch.device
    images: list[object] = field(default_factory=list)
    said: set[str] = field(default_factory=set)

    def need(self, *names: str) -> None:
        """Refuse to go on without these arguments."""
        for name in names:
            require(
                getattr(self.arguments, name),
                f"{self.arguments.command} needs {'FACES' if name == 'faces' else f'--{name}'}.",
            )

    def faces(self) -> Faces:
        """FACES, as the options say to read it."""
        self.need("faces")
        a = self.arguments
        lists = {name: getattr(a, name) for name in ("eyes", "images", "train_list", "gallery_list", "probe_list")}
        return self.other_faces(a.faces, **lists)

    def other_faces(self, source: str, **options: Any) -> Faces:
        """Any list of faces. Its images count as inputs, which are never overwritten."""
        faces = load_faces(source, seed=self.arguments.seed, check_marks=not self.arguments.trust_marks, **options)
        self.images += faces.sources
        return faces

    @property
    def inputs(self) -> list[object]:
        """Everything that the command reads."""
        given = [value for name, value in vars(self.arguments).items() if name not in _OUTPUTS]
        return [item for value in given for item in (value if isinstance(value, list) else [value])] + self.images

    def recognizer(self, name: str) -> Recognizer:
        """The named recognizer with the recognizer options."""
        return load_recognizer(name, self.device, **{key: getattr(self.arguments, key) for key in _RECOGNIZER_OPTIONS})

    def output_file(self) -> Path:
        """--out, once it is known that writing it loses nothing and can succeed."""
        self.need("out")
        path = claim(self.arguments.out, self.arguments.overwrite, self.inputs)
        writable(path.parent)
        return path

    def output_folder(self) -> Path:
        """--out, or else the first of coma-COMMAND, coma-COMMAND-2, ... that does not exist."""
        names = (f"coma-{self.arguments.command}" + f"-{n}" * (n > 1) for n in itertools.count(1))
        folder = gather([Path(self.arguments.out or next(name for name in names if not os.path.lexists(name)))])[0]
        writable(folder)
        return folder

    def say(self, *lines: str) -> None:
        """Print results."""
        if is_first():
            print(*lines, sep="\n", flush=True)

    def note(self, notes: Iterable[str]) -> None:
        """Print each note once."""
        for note in notes:
            if is_first() and note not in self.said:
                print("Note: " + note.replace("\n", "\n      "), file=sys.stderr)
            self.said.add(note)


def writable(folder: Path) -> None:
    """Refuse, before any long work, a folder that cannot be made or written."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    require(nearest.is_dir(), f"{nearest} is a file, not a folder.")
    require(os.access(nearest, os.W_OK), f"{nearest} is not writable.")


@contextmanager
def session(arguments: Namespace) -> Iterator[Session]:
    """Choose the device, and start or join the other processes through Lightning Fabric."""
    device, under_torchrun = choose_device(arguments.device), "TORCHELASTIC_RUN_ID" in os.environ
    require(0 <= arguments.seed < 2**31, "The seed must lie in 0..2147483647.")
    if under_torchrun:
        arguments.devices = int(os.environ["LOCAL_WORLD_SIZE"])
    most = {"cuda": torch.cuda.device_count(), "cpu": 64}.get(device.type, 1)
    require(1 <= arguments.devices <= most, f"--devices is {arguments.devices}, and {device.type} offers 1 to {most}.")
    if arguments.command == "train" or (arguments.devices == 1 and not under_torchrun):  # a Trainer starts its own
        yield Session(arguments, device)
        return
    from lightning_fabric import Fabric

    from coma_torch.training.base import node_count, quieten_lightning

    quieten_lightning()
    fabric = Fabric(
        accelerator=device.type, devices=arguments.devices, num_nodes=node_count(arguments.devices), strategy="ddp"
    )
    fabric.launch()
    with across_processes():
        yield Session(arguments, fabric.device)
        fabric.barrier()
