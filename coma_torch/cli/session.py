"""What every command needs: its device and processes, its faces and recognizers, and a way to speak."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import torch

from coma_torch.cli.config import resolved
from coma_torch.cli.inputs import Inputs
from coma_torch.cli.outputs import Outputs
from coma_torch.cli.unused_options import LIST_OPTIONS, RECOGNIZER_OPTIONS, check_options
from coma_torch.data.faces import Faces
from coma_torch.data.pixels.video import split_frame_path
from coma_torch.data.readers.load import load_faces
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.loader import load_recognizer
from coma_torch.runtime.devices import choose_device
from coma_torch.runtime.distributed import across_processes, is_rank_zero
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import guarded

_WITHOUT_IDENTITIES = ("align", "identify", "sheet", "harden")  # commands that work whoever is in FACES
_NOT_INPUTS = ("out", "crops", "summary", "draw", "command", "remove")


@dataclass
class Session:
    """One run of one command."""

    arguments: Namespace
    device: torch.device
    inputs: Inputs
    outputs: Outputs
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
        args = self.arguments
        lists = {name: getattr(args, name) for name in LIST_OPTIONS}
        anonymous = args.command in _WITHOUT_IDENTITIES or getattr(args, "pairs", None)
        return self.other_faces(args.faces, need_identities=not anonymous, **lists)

    def other_faces(self, source: str, **options: Any) -> Faces:
        """Any list of faces. Its images count as inputs, which are never overwritten."""
        faces = load_faces(source, seed=self.arguments.seed, check_marks=not self.arguments.trust_marks, **options)
        self.inputs.add(split_frame_path(image)[0] for image in faces.sources if isinstance(image, Path))
        if os.path.isdir(source):
            linked = {image.parent for image in faces.sources if isinstance(image, Path)}  # they may lie elsewhere
            self.inputs.add_folders([Path(source), *linked])
        return faces

    def recognizer(self, name: str) -> Recognizer:
        """The named recognizer with the recognizer options."""
        return load_recognizer(name, self.device, **{key: getattr(self.arguments, key) for key in RECOGNIZER_OPTIONS})

    def output_file(self) -> Path:
        """--out, once it is known that writing it loses nothing and can succeed."""
        self.need("out")
        return self.outputs.file(Path(self.arguments.out))

    def output_network(self) -> Path:
        """The same for a network's file."""
        self.need("out")
        return self.outputs.network(Path(self.arguments.out))

    def output_folder(self) -> Path:
        """--out, or else a new folder, once it is known that writing a run there loses nothing."""
        config = resolved(self.arguments)
        if self.arguments.out:
            return self.outputs.run_folder(Path(self.arguments.out), config)
        return self.outputs.new_run_folder(f"coma-{self.arguments.command}", config)

    def say(self, *lines: str) -> None:
        """Print results."""
        if is_rank_zero():
            print(*lines, sep="\n", flush=True, file=self._console())

    def _console(self) -> TextIO:
        """Standard output, unless --out is that, where our words would end up in the table."""
        with suppress(OSError):
            if self.arguments.out and os.path.samestat(os.stat(self.arguments.out), os.fstat(sys.stdout.fileno())):
                return sys.stderr
        return sys.stdout

    def note(self, notes: Iterable[str]) -> None:
        """Print each note once."""
        for note in notes:
            if is_rank_zero() and note not in self.said:
                print("Note: " + note.replace("\n", "\n      "), file=sys.stderr)
            self.said.add(note)


@contextmanager
def session(arguments: Namespace) -> Iterator[Session]:
    """Start a command. Until it ends, its reads are recorded and its outputs are locked."""
    notes = check_options(arguments)
    inputs = Inputs()
    inputs.add(_named_files(arguments))
    with _processes(arguments) as device, ExitStack() as locks:
        outputs = Outputs(inputs, arguments.overwrite, locks)
        with inputs.recording(), guarded(outputs.check):
            current = Session(arguments, device, inputs, outputs)
            current.note(notes)
            try:
                yield current
            except torch.OutOfMemoryError:
                raise MemoryError from None


def _named_files(arguments: Namespace) -> Iterator[str]:
    """Every text among the arguments that may name a file to read, also without each +remedy."""
    for name, value in vars(arguments).items():
        for text in value if isinstance(value, list) else [value]:
            if name not in _NOT_INPUTS and isinstance(text, str):
                yield from (text.rsplit("+", remedies)[0] for remedies in range(text.count("+") + 1))


@contextmanager
def _processes(arguments: Namespace) -> Iterator[torch.device]:
    """Choose the device, and start or join the other processes through Lightning Fabric."""
    device = choose_device(arguments.device)
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    require(0 <= arguments.seed < 2**31, "The seed must lie in 0..2147483647.")
    if under_torchrun:
        arguments.devices = int(os.environ["LOCAL_WORLD_SIZE"])
    most = {"cuda": torch.cuda.device_count(), "cpu": 64}.get(device.type, 1)
    require(1 <= arguments.devices <= most, f"--devices is {arguments.devices}, and {device.type} offers 1 to {most}.")
    starts_its_own = arguments.command in ("train", "harden")  # through a Trainer
    if starts_its_own or (arguments.devices == 1 and not under_torchrun):
        yield device
        return
    from lightning_fabric import Fabric

    from coma_torch.training.runner import node_count, quiet_lightning

    with quiet_lightning():
        nodes = node_count(arguments.devices)
        fabric = Fabric(accelerator=device.type, devices=arguments.devices, num_nodes=nodes, strategy="ddp")
        fabric.launch()
    with across_processes():
        yield fabric.device
        fabric.barrier()
