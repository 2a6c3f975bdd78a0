"""What the plan says of the search and its budget."""

from sweepyard.errors import Findings
from sweepyard.search import packing_plan
from sweepyard.search.budget import (
    evaluation_usd,
    preload_usd,
    unpriced,
    worst_case_s,
    worst_case_usd,
)
from sweepyard.sizing.wording import usd
from sweepyard.spec.pipeline import Pipeline
from sweepyard.target import Target


def check(pipeline: Pipeline, target: Target) -> Findings:
    packing = packing_plan.check(pipeline, target)
    return Findings.merge([_search(pipeline), _budget(pipeline, target), packing])


def _search(pipeline: Pipeline) -> Findings:
    found = Findings()
    sweep = pipeline.sweep
    if not sweep.space and (sweep.max_trials or 1) > 1:
        found.warnings.append(
            f"sweep.max_trials is {sweep.max_trials}, but with no sweep.space the run is one job."
        )
    elif sweep.points and sweep.points < sweep.trial_count:
        found.warnings.append(
            f"sweep.space holds {sweep.points} configuration{'s' * (sweep.points > 1)}, so some of "
            f"the {sweep.trial_count} trials repeat one. `search: grid` runs each once."
        )
    if sweep.early_stopping == "asha" and pipeline.training.spot and not sweep.objective.step:
        found.warnings.append(
            "A spot trial that restarts is not pruned, since its steps cannot be told apart. "
            "Name a printed counter in sweep.objective.step."
        )
    return found


def _budget(pipeline: Pipeline, target: Target) -> Findings:
    found = Findings()
    sweep, training = pipeline.sweep, pipeline.training
    if sweep.budget_usd is None:
        return found
    each = worst_case_usd(training, target)
    if each is None:
        return Findings(errors=[str(unpriced(training, target))])
    aside = evaluation_usd(pipeline, target) + preload_usd(pipeline, target)
    at_once = int((sweep.budget_usd - aside) / each + 1e-9)
    wanted = min(sweep.max_parallel, sweep.trial_count)
    if at_once < 1:
        side_jobs = {"evaluation": evaluation_usd, "the FSx preload": preload_usd}
        purpose = " and ".join(name for name, cost in side_jobs.items() if cost(pipeline, target))
        found.errors.append(
            f"sweep.budget_usd is {usd(sweep.budget_usd)}, but one job can cost {usd(each)} "
            f"({worst_case_s(training, target):,} s at worst)"
            + (f", and {usd(aside)} is set aside for {purpose}" if aside else "")
            + ". Raise the budget, or lower training.max_runtime_s."
        )
    elif at_once < wanted and not sweep.packed:
        found.warnings.append(
            f"The budget covers the worst case ({usd(each)}) of {at_once} at once, not of "
            f"{wanted}, so fewer trials run in parallel. Lower training.max_runtime_s to run more."
        )
    return found
