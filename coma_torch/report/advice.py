"""The answer to "what does my aligner cost my recognizer, at which face sizes, and should I switch?"."""

from pandas import DataFrame

from coma_torch.evaluation.aligners.result import Comparison


def aligner_advice(comparison: Comparison) -> str:
    """One sentence on the comparison's baseline. It is empty without paired rates, and for the baseline "none"."""
    differences = comparison.differences()
    if not len(differences) or comparison.baseline == "none":
        return ""
    is_marked = differences["aligner"] == "marked"
    clauses = []
    if is_marked.any():
        clauses.append(_cost(differences[is_marked]))
    if not is_marked.all():
        clauses.append(_verdict(differences[~is_marked]))
    return f"With {comparison.cells[0]['recognizer']}, {comparison.baseline} {'; it '.join(clauses)}."


def _cost(marked: DataFrame) -> str:
    """What the given marks gain is what the aligner loses."""
    costs = ", ".join(f"{100 * row['rank1']:.1f} at {row['label']}" for row in marked.to_dict("records"))
    return f"costs, in points of rank-1 against the given marks, {costs}"


def _verdict(rivals: DataFrame) -> str:
    """A rival is worth a switch if it clearly gains at some width, and clearly loses at none."""
    losers = rivals.loc[rivals["rank1_high"] < 0, "aligner"]
    gains = rivals[rivals["rank1_low"] > 0]
    if not len(gains):
        return "is not clearly beaten at any width, so keep it"
    safe_gains = gains[~gains["aligner"].isin(losers)]
    best = (safe_gains if len(safe_gains) else gains).nlargest(1, "rank1").to_dict("records")[0]
    gain = f"{100 * best['rank1']:.1f} points [{100 * best['rank1_low']:.1f}, {100 * best['rank1_high']:.1f}]"
    action = "switch" if len(safe_gains) else "switch only for such faces, as it wins at another width"
    return f"is beaten by {best['aligner']} by {gain} at {best['label']}, so {action}"
