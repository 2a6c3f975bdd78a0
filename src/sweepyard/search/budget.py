"""The most that a job, and a run, can cost."""

from sweepyard.data.fsx import preload_training
from sweepyard.errors import ConfigError
from sweepyard.jobs.backend import STOP_GRACE_S
from sweepyard.jobs.spec import single_host
from sweepyard.spec.pipeline import Pipeline
from sweepyard.spec.training import Training
from sweepyard.target import Target

#: One scores the challenger, and one the champion.
EVALUATION_JOBS = 2


def worst_case_s(training: Training, target: Target) -> int:
    """The most seconds that each of a job's instances can be billed for."""
    transfer_s = target.settings.transfer_allowance_s if target.name == "aws" else 0
    return training.max_runtime_s + STOP_GRACE_S + training.keep_alive_s + transfer_s


def worst_case_usd(training: Training, target: Target) -> float | None:
    """At the dearest type that the job may get, with no spot discount. None if one is unpriced."""
    prices = [target.catalog.price(name) for name in training.instance_types]
    if None in prices:
        return None
    dearest = max(price.usd_per_hour for price in prices if price)
    return worst_case_s(training, target) / 3600 * training.instance_count * dearest


def unpriced(training: Training, target: Target) -> ConfigError:
    names = ", ".join(t for t in training.instance_types if target.catalog.price(t) is None)
    return ConfigError(
        f"sweep.budget_usd cannot be kept, because no price is known for {names}. "
        "Give its USD per hour under aws.prices, or choose another instance type."
    )


def evaluation_usd(pipeline: Pipeline, target: Target) -> float:
    """What is set aside before the first trial."""
    if pipeline.registry.evaluate is None:
        return 0.0
    return EVALUATION_JOBS * (worst_case_usd(single_host(pipeline.training), target) or 0.0)


def preload_usd(pipeline: Pipeline, target: Target) -> float:
    """For the job that fills FSx before the first trial, where there may be one."""
    training = preload_training(pipeline, target)
    return (training and worst_case_usd(training, target)) or 0.0


def max_cost_usd(pipeline: Pipeline, target: Target) -> float | None:
    """If every job ran once, to its limit; never more than the budget."""
    each = worst_case_usd(pipeline.training, target)
    if each is None:
        return None
    trials = each * pipeline.sweep.trial_count
    if pipeline.sweep.packed:
        from sweepyard.search.packing_money import WorkerLimits  # which imports this module

        trials = WorkerLimits(pipeline.sweep, pipeline.training, target).sweep_usd
    total = trials + evaluation_usd(pipeline, target) + preload_usd(pipeline, target)
    return min(total, pipeline.sweep.budget_usd or total)
