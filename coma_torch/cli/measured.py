"""--measured: the errors of a second set of marks."""

from coma_torch.cli.session import Session
from coma_torch.data.faces import Faces
from coma_torch.data.second_marks import match_marks
from coma_torch.geometry.error_models import Measured
from coma_torch.runtime.errors import require


def measured_errors(session: Session, faces: Faces) -> Measured:
    """Against the marks of FACES, on the images that have both."""
    args = session.arguments
    marked = faces[faces.marked]
    other_marks = match_marks(marked, session.other_faces(args.measured))
    in_both = int(other_marks[:, :2].isfinite().all((1, 2)).sum())
    require(in_both, f"No image has eyes in both {args.faces} and {args.measured}.")
    session.note([f"The measured errors are those of the {in_both} of {len(marked)} rows that have both marks."])
    return Measured.between(marked.marks, other_marks)
