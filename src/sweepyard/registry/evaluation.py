"""The jobs that score a challenger and a champion on held-out data."""

from sweepyard.errors import RunFailed
from sweepyard.jobs.spec import ChannelInput, JobSpec, single_host
from sweepyard.registry.decision import Scores
from sweepyard.registry.version import ModelVersion
from sweepyard.runs.context import RunContext
from sweepyard.runs.record import Trial
from sweepyard.search.controller import run_fixed

_REASON_CHARS = 300


def score(run: RunContext, winner: Trial, champion: ModelVersion | None) -> Scores:
    """Blocks until the jobs end. One that this run has finished before is not run again."""
    ours = f"challenger-{winner.key}"
    specs = {ours: _spec(run, winner.artifact_uri or "")}
    theirs = f"champion-v{champion.version}" if champion else ""
    if champion and champion.artifact_uri:
        specs[theirs] = _spec(run, champion.artifact_uri)
    trials = run_fixed(run, "evaluate", specs, max_parallel=len(specs))
    problem = _problem("it", trials.get(ours))
    if champion and not champion.artifact_uri:
        problem = problem or f"version {champion.version} has no model archive to evaluate"
    elif champion:
        problem = problem or _problem(f"version {champion.version}", trials.get(theirs))
    return Scores("on held-out data", _value(trials.get(ours)), _value(trials.get(theirs)), problem)


def _spec(run: RunContext, artifact_uri: str) -> JobSpec:
    staged = run.record.staged
    if staged is None or staged.held_out is None or staged.evaluate_code is None:
        raise RunFailed("The held-out data was not staged; stage the run before evaluating it.")
    channels = (ChannelInput(name="model", uri=artifact_uri), staged.held_out.input)
    # The script prints the metric as the training script does, but counts no steps.
    objective = run.pipeline.sweep.objective.model_copy(update={"step": None})
    return JobSpec(
        single_host(run.pipeline.training), staged.evaluate_code, channels, {}, objective
    )


def _value(trial: Trial | None) -> float | None:
    return trial.objective if trial and trial.status == "completed" else None


def _problem(whose: str, trial: Trial | None) -> str | None:
    if trial is None:
        return f"the budget left no room for the job that evaluates {whose}"
    if _value(trial) is not None:
        return None
    reason = " ".join((trial.reason or trial.status).split())
    end = reason if len(reason) <= _REASON_CHARS else f"...{reason[-_REASON_CHARS:]}"
    return f"the job that evaluates {whose} failed ({trial.job_name}): {end}"
