"""Which parameters set the best trials apart."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sweepyard.report.cells import last_value
from sweepyard.runs.record import RunRecord, Trial
from sweepyard.spec.sweep import Dimension

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

#: With fewer trials, the answer is noise.
MIN_TRIALS = 8


def searched(record: RunRecord) -> dict[str, Dimension]:
    """The dimensions that have more than one value."""
    space = record.pipeline["sweep"].get("space") or {}
    dimensions = {name: Dimension.model_validate(values) for name, values in space.items()}
    return {name: each for name, each in dimensions.items() if each.size != 1}


def ranked(record: RunRecord) -> list[Trial]:
    """Best first: the completed trials, then the pruned ones by how far they got."""
    sign = 1 if record.objective["goal"] == "minimize" else -1

    def order(trial: Trial) -> tuple[float, float]:
        value = last_value(trial)
        return -len(trial.curve), float("inf") if value is None else sign * value

    pruned = [trial for trial in record.trials if trial.status == "pruned"]
    return [*record.leaderboard, *sorted(pruned, key=order)]


def position(dimension: Dimension, value: Any) -> float | None:
    """A range's value, or a choice's index. None if the space does not hold it."""
    if dimension.choices is None:
        low, high = dimension.bounds
        return value if isinstance(value, int | float) and low <= value <= high else None
    # `True == 1`, and both may be choices.
    same = (i for i, each in enumerate(dimension.choices) if repr(each) == repr(value))
    return next(same, None)


def importances(record: RunRecord) -> dict[str, float]:
    """Shares that sum to 1, largest first; empty where there is too little to compare."""
    space, trials = searched(record), ranked(record)
    if len(space) < 2 or len(trials) < MIN_TRIALS or len({last_value(t) for t in trials}) < 2:
        return {}
    import optuna

    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study()
    optuna.logging.set_verbosity(verbosity)
    rank, before = 0, None
    for trial in trials:
        # Equal scores share a rank, or the order of the trials would pass for an effect.
        if (now := (trial.status, last_value(trial))) != before:
            rank, before = rank + 1, now
        if params := _params(space, trial):
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=distributions, value=rank)
            )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The default, the best tenth, is one or two trials of a small sweep.
        best_share = max(0.1, min(0.35, 12 / len(trials)))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=best_share)
        found = optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)
    total = sum(found.values())
    return {name: value / total for name, value in found.items()} if total > 0 else {}


def _params(space: Mapping[str, Dimension], trial: Trial) -> dict[str, float] | None:
    found = {name: position(each, trial.params.get(name)) for name, each in space.items()}
    known = {name: value for name, value in found.items() if value is not None}
    return known if len(known) == len(space) else None


def _distribution(dimension: Dimension) -> "BaseDistribution":
    from optuna import distributions

    low, high = dimension.bounds
    if dimension.choices is not None:
        return distributions.CategoricalDistribution(range(len(dimension.choices)))
    if dimension.type == "int":
        return distributions.IntDistribution(int(low), int(high), log=dimension.log)
    return distributions.FloatDistribution(low, high, log=dimension.log)
