"""The files of other people's models that we know by name. None ships, and nothing needs one by default."""

import hashlib
import os
from pathlib import Path

from coma_torch.models.registry import REGISTRY, HubFile
from coma_torch.runtime.errors import InputError, require

FOLDER_VARIABLE = "COMA_MODELS"


def named_file(name: str) -> Path:
    """The model's file, from the folder in COMA_MODELS or else from the Hugging Face hub, with its checksum checked."""
    source = REGISTRY[name].hub_file
    assert source is not None
    path = _in_folder(source) or _downloaded(name, source)
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    require(
        checksum in source.checksums.values(),
        f"{path} is not the published {name}: its SHA-256 differs. Get it again from {source.repository}.",
    )
    return path


def _in_folder(source: HubFile) -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        return None
    paths = (Path(folder).expanduser() / file for file in source.checksums)
    return next((path for path in paths if path.is_file()), None)


def _downloaded(name: str, source: HubFile) -> Path:
    """The hub keeps a cache, so this downloads once."""
    from huggingface_hub import hf_hub_download

    file = next(iter(source.checksums))
    try:
        return Path(hf_hub_download(source.repository, file))
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        raise InputError(
            f"{name} could not be downloaded ({type(error).__name__}). Put {file} from the Hugging Face repository "
            f"{source.repository} into a folder, and name that folder in the environment variable {FOLDER_VARIABLE}."
        ) from error
