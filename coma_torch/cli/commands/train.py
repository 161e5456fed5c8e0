"""`coma train`."""

from os.path import expanduser
from pathlib import Path

from coma_torch.cli.config import option_name
from coma_torch.cli.outputs import writable
from coma_torch.cli.session import Session
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import claim


def run(session: Session) -> None:
    """Train an aligner, the detector's cascade, or the recognizer that ships fitted."""
    from coma_torch.training import gabor as shipped
    from coma_torch.training import recipes

    session.need("model", "faces", "out")
    a, options = session.arguments, {}
    for pair in a.set or ():
        key, equals, value = pair.partition("=")
        require(equals, f"--set takes KEY=VALUE, not {pair!r}.")
        options[option_name(key)] = _value(value)
    folder = Path(a.out)
    path = folder / recipes.MODEL_FILE
    writable(folder)
    if a.model == "gabor":
        require(not options and a.devices == 1, "gabor takes no options, and trains on one device.")
        session.outputs.hold_folder(folder)
        session.outputs.expect([path], a.overwrite)
        shipped.train_gabor(session.faces(), session.device, a.progress).save(path, half=True)
    else:
        recipes.checked_options(a.model, options)
        faces = session.faces()
        session.inputs.add(options.values())
        session.outputs.expect([path], a.overwrite)
        for name in (recipes.RECORD_FILE, recipes.CHECKPOINT_FILE):
            claim(folder / name, overwrite=True, inputs=session.inputs)
        settings = {key: getattr(a, key) for key in ("clutter", "seed", "devices", "overwrite", "progress")}
        recipes.train(a.model, faces, folder, options, device=session.device, **settings)
    session.say(f"Trained {a.model}: {path}")


def _value(text: str) -> object:
    try:
        return int(text) if text.strip().isdecimal() else float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.strip().lower(), expanduser(text.strip()))
