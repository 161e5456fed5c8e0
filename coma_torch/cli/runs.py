"""Writing a run's folder and printing its findings, for the commands that make one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from coma_torch.cli.config import resolved
from coma_torch.cli.session import Session
from coma_torch.data.faces import Faces
from coma_torch.evaluation.aligners.result import Comparison
from coma_torch.evaluation.sweeps.result import SweepResult
from coma_torch.report.folder import RUN_FILES, writing_run
from coma_torch.runtime.distributed import is_rank_zero


class Findings(NamedTuple):
    """A result in words: `notes` for standard error, and the `lines` of its tables and conclusions."""

    notes: Sequence[str]
    lines: Sequence[str]


def publish(session: Session, result: SweepResult | Comparison, folder: Path, split: Faces | None = None) -> None:
    """Write the run, with the split that it used, and print what it found."""
    if not is_rank_zero():
        return
    args = session.arguments
    for name in RUN_FILES:  # also those that will be removed and not written
        session.outputs.check(folder / name)
    with writing_run(result, folder, args.figures or (), resolved(args), args.overwrite, split) as page:
        found = findings(result)  # slow enough for a Ctrl-C, after which the command must run again
    show(session, found, page)


def findings(result: SweepResult | Comparison) -> Findings:
    """What to print about a result."""
    from coma_torch.report import text  # pandas is slow to import

    notes = text.sweep_notes(result) if isinstance(result, SweepResult) else result.notes
    return Findings(notes, text.terminal_lines(result))


def show(session: Session, found: Findings, page: Path) -> None:
    """Print the findings, and where the report is."""
    session.note(found.notes)
    session.say(*found.lines, f"Report: {page}")
