"""`coma report`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from coma_torch.cli.runs import findings, publish, show
from coma_torch.cli.session import Session
from coma_torch.evaluation.aligners.result import COMPARISON_FILE, Comparison
from coma_torch.evaluation.sweeps.result import SweepResult, load_run
from coma_torch.report.folder import redraw_run
from coma_torch.runtime.distributed import is_rank_zero
from coma_torch.runtime.errors import require


def run(session: Session) -> None:
    """Redraw one run, or overlay several."""
    args = session.arguments
    require(args.runs, "report needs the folder of a run.")
    runs = [Path(run) for run in args.runs]
    options = {"sigma": args.sigma, "rank": args.rank, "far": args.far}
    changes = {name: value for name, value in options.items() if value is not None}
    out = Path(args.out or runs[0]).resolve()
    is_own_folder = len(runs) == 1 and runs[0].is_dir() and out == runs[0].resolve()

    if is_own_folder and (args.overwrite or not changes):
        session.outputs.hold_folder(runs[0])  # before reading, so that no other run replaces what we draw
        result = _read(runs, changes)
        if is_rank_zero():
            show(session, findings(result), redraw_run(result, runs[0], args.figures or ()))
        return
    result = _read(runs, changes)
    if args.out and not is_own_folder:
        require(all(out != run.resolve() for run in runs), f"{args.out} is one of the inputs.")
    publish(session, result, session.output_folder())


def _read(runs: list[Path], changes: dict[str, Any]) -> SweepResult | Comparison:
    """The runs under the changed options. One that they cannot take is refused here, before anything is written."""
    if all((run / COMPARISON_FILE).exists() for run in runs):
        require(not changes, "--sigma, --rank and --far apply to sweeps, not to comparisons.")
        return Comparison.read(*runs)
    result = replace(load_run(*runs), **changes)
    if "far" in changes:
        result.verification()
    result.summary()
    return result
