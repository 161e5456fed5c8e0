"""Opening and making galleries, for `enrol` and `identify`."""

from coma_torch.cli.session import Session
from coma_torch.data.faces import Faces
from coma_torch.identification.gallery import Gallery
from coma_torch.models.reading import read_model
from coma_torch.recognition.fitting import needs_fit, training_rows
from coma_torch.recognition.loader import is_built_in, network_source
from coma_torch.runtime.errors import require


def open_gallery(session: Session, path: str) -> Gallery:
    """A gallery file, with the network of --embedder if it was built on one."""
    args = session.arguments
    hint = "If it was built on your own network, give that, or a hardened copy of it, as --embedder."
    require(args.recognizer is None, f"{path} holds its own recognizer, so --recognizer cannot be given. {hint}")
    network = network_source(args.embedder, session.device, batch_size=args.batch_size)
    return read_model(path, Gallery, network).to(session.device)


def new_gallery(session: Session, faces: Faces) -> Gallery:
    """A gallery of the faces. Only a recognizer that --recognizer names is fitted on their train rows."""
    name = session.arguments.recognizer
    gallery = Gallery(session.recognizer(name or "robust"))
    train = None
    if name and "train" in faces.splits and needs_fit(gallery.recognizer, faces, is_built_in(name)):
        train = training_rows(faces)
    add_faces(session, gallery, faces, train)
    return gallery


def add_faces(session: Session, gallery: Gallery, faces: Faces, train: Faces | None = None) -> None:
    """Enrol the gallery rows, or all rows if there is no split."""
    rows = faces.gallery if any(faces.splits) else faces
    enrolled = gallery.add(rows, train=train, progress=session.arguments.progress)
    session.note(enrolled.notes)
