"""`coma train`."""

from collections.abc import Iterable
from pathlib import Path

from coma_torch.cli.config import option_name
from coma_torch.cli.outputs import writable
from coma_torch.cli.session import Session
from coma_torch.runtime.distributed import across_processes
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import claim
from coma_torch.training.recipes import train
from coma_torch.training.runner import CHECKPOINT_FILE, MODEL_FILE, RECORD_FILE


def run(session: Session) -> None:
    """Train one of the models that the package ships."""
    session.need("model", "faces", "out")
    arguments = session.arguments
    options = _options(arguments.set or ())
    folder = Path(arguments.out)
    writable(folder)
    faces = session.faces()
    for source in arguments.more_faces or ():
        faces = faces.followed_by(session.other_faces(source, need_identities=False))

    session.inputs.add(options.values())
    session.outputs.expect([folder / MODEL_FILE], arguments.overwrite)
    for name in (RECORD_FILE, CHECKPOINT_FILE):  # only now, since resuming reads them and makes them inputs
        claim(folder / name, overwrite=True, inputs=session.inputs)

    path = train(
        arguments.model,
        faces,
        folder,
        options,
        clutter=arguments.clutter,
        seed=arguments.seed,
        device=session.device,
        devices=arguments.devices,
        overwrite=arguments.overwrite,
        progress=arguments.progress,
    )
    with across_processes():  # so that only the first process speaks
        session.say(f"Trained {arguments.model}: {path}")


def _options(pairs: Iterable[str]) -> dict[str, str]:
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        require(equals, f"--set takes KEY=VALUE, not {pair!r}.")
        options[option_name(key)] = value
    return options
