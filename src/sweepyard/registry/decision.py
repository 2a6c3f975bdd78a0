"""The promotion gate's rules. Nothing here reads or writes anything."""

from dataclasses import dataclass
from decimal import Decimal

from sweepyard.registry.version import Approval, ModelVersion
from sweepyard.spec.registry import RegistrySettings

VALIDATION = "validation"


@dataclass(frozen=True)
class Scores:
    """The two figures to compare, or why they cannot be compared."""

    basis: str  # where they were measured
    challenger: float | None = None
    champion: float | None = None
    problem: str | None = None


def training_scores(challenger: ModelVersion, champion: ModelVersion | None) -> Scores:
    """The sweeps' own objectives, which compare only on the same metric and data."""
    if champion is None:
        return Scores("in training", challenger.objective)
    if difference := _difference(challenger, champion):
        problem = (
            f"it cannot be compared with version {champion.version}, {difference}. "
            "With registry.evaluate, both would be scored on the same held-out data."
        )
        return Scores("in training", challenger.objective, problem=problem)
    return Scores("on the same data", challenger.objective, champion.objective)


def _difference(challenger: ModelVersion, champion: ModelVersion) -> str | None:
    if champion.objective is None:
        return "which has no recorded score"
    if (champion.metric, champion.goal) != (challenger.metric, challenger.goal):
        return f"which was chosen by another metric ({champion.goal} {champion.metric})"
    ours, theirs = challenger.data_versions, champion.data_versions
    names = [VALIDATION] if VALIDATION in ours or VALIDATION in theirs else sorted(ours | theirs)
    if changed := [name for name in names if ours.get(name) != theirs.get(name)]:
        return f"because the data of the {', '.join(changed)} channel has changed since"
    return None


def decide(
    challenger: ModelVersion,
    champion: ModelVersion | None,
    scores: Scores,
    settings: RegistrySettings,
    hold_reason: str | None = None,
) -> tuple[Approval, str]:
    """The approval, and a reason that gives both scores."""
    wins, comparison = _compare(challenger, champion, scores, settings.min_improvement)
    if doubts := [doubt for doubt in (hold_reason, scores.problem) if doubt]:
        sentences = [doubt.rstrip(". ") + "." for doubt in doubts]
        return "PendingManualApproval", " ".join(["Waits for a person:", *sentences, *comparison])
    if not wins:
        return "Rejected", " ".join(comparison)
    if settings.approval == "auto":
        return "Approved", " ".join(comparison)
    return "PendingManualApproval", " ".join([*comparison, "Waits for approval."])


def _compare(
    challenger: ModelVersion, champion: ModelVersion | None, scores: Scores, margin: float
) -> tuple[bool, list[str]]:
    if scores.challenger is None:
        return False, []
    ours, theirs = _figures(scores.challenger, scores.champion)
    own = f"Its {challenger.metric} of {ours} {scores.basis}"
    if champion is None:
        return True, [f"{own} is the one to beat: there is no approved version yet."]
    if scores.champion is None:
        return False, [f"Its {challenger.metric} is {ours} {scores.basis}."]
    # As decimals, so that 0.8 beats 0.7 by exactly 0.1 and not by a hair more.
    gain = Decimal(repr(scores.challenger)) - Decimal(repr(scores.champion))
    wins = (-gain if challenger.goal == "minimize" else gain) > Decimal(repr(margin))
    verb = "beats" if wins else "does not beat"
    by = f" by more than {margin:g}" if margin else ""
    return wins, [f"{own} {verb} version {champion.version}'s {theirs}{by}."]


def _figures(ours: float, theirs: float | None) -> tuple[str, str]:
    """Short, unless that would make different scores look the same."""
    if theirs is None:
        return f"{ours:.6g}", ""
    short = f"{ours:.6g}", f"{theirs:.6g}"
    return (repr(ours), repr(theirs)) if short[0] == short[1] and ours != theirs else short
