"""What an attempt's end means for its trial: a result, a failure and its reason, or a retry."""

import difflib
from collections.abc import Callable

from sweepyard.runs.context import HeldRun
from sweepyard.runs.record import Trial
from sweepyard.search.metrics import printed_names
from sweepyard.search.placing import Outcome
from sweepyard.search.reading import LogReading
from sweepyard.sizing.advice import out_of_memory_hint
from sweepyard.spec.sweep import Objective

#: How often a trial goes through the list of instance types.
ROUNDS = 3
MAX_REASON_CHARS = 1500


def judge(
    run: HeldRun,
    trial: Trial,
    outcome: Outcome,
    log: LogReading,
    objective: Objective | None,
    warn: Callable[[str], None],
) -> None:
    """Give `trial` its status, or set it waiting for another attempt."""
    if outcome.state == "void":
        trial.waiting = True
        return
    trial.curve = list(log.curve)
    trial.carried_step = trial.curve[-1][0] if trial.curve and outcome.resumable else None
    last = trial.curve[-1][1] if trial.curve else None
    types = 1 + len(run.record.pipeline["training"]["fallback_instance_types"])
    if trial.pruning:
        trial.status, trial.objective = "pruned", last
    elif outcome.state == "interrupted":
        trial.waiting = True
        run.note(f"Trial {trial.number} will start again. {outcome.reason}")
        return
    elif outcome.cause in ("capacity", "service") and trial.retries + 1 < ROUNDS * types:
        trial.waiting = True
        trial.retries += 1
        trial.fallback += outcome.cause == "capacity"
        run.note(f"Trial {trial.number} will be tried again. {outcome.reason or ''}".strip())
        return
    elif outcome.state == "completed":
        trial.reason = _unusable(trial, log, objective) if objective else None
        trial.status = "failed" if trial.reason else "completed"
        if trial.status == "completed":
            trial.objective, trial.artifact_uri = last, outcome.artifact_uri
            _warn_of_oddities(log, objective, warn)
    elif outcome.state == "stopped" and outcome.cause in (None, "requested"):
        trial.status, trial.reason = "stopped", "Its job was stopped."
    else:
        trial.status, trial.reason = "failed", _failure(run, outcome, log)
    trial.ended_at = outcome.ended_at or run.target.clock.now()


def _unusable(trial: Trial, log: LogReading, objective: Objective) -> str | None:
    """Why a script that exited 0 has no result."""
    metric = objective.metric
    if trial.curve:
        if trial.curve[-1][1] is None:
            return f"Its last {metric} was NaN or infinite, so it has no objective."
        return None
    if objective.regex:
        advice = f"sweep.objective.regex captured no number; correct {objective.regex!r}."
    else:
        advice = f"Print it as `{metric}=0.5`, or correct sweep.objective.metric."
        if names := difflib.get_close_matches(metric, printed_names(log.tail), n=5, cutoff=0):
            advice += f" It printed {', '.join(names)}."
    return _with_lines(f"The script ended without printing {metric}. {advice}", log.traceback)


def _failure(run: HeldRun, outcome: Outcome, log: LogReading) -> str:
    said = (outcome.reason or "The job failed.").strip()[-MAX_REASON_CHARS:]
    if outcome.cause == "timeout":
        return "It reached its time limit; raise training.max_runtime_s if it needs longer."
    if outcome.cause == "capacity":
        return f"{said}\nAdd training.fallback_instance_types, or try later."
    lines = log.traceback or log.tail
    # The local backend knows which host failed first, and has already quoted it.
    if lines and lines[-1].strip() not in said and "Traceback (most" not in said:
        said = _with_lines(said, lines)
    hint = out_of_memory_hint(run.target.catalog, outcome.instance_type, outcome.cause, said)
    return f"{said}\n{hint}" if hint else said


def _with_lines(text: str, lines: list[str]) -> str:
    return "\n".join([text, *lines]).replace("#011", "\t")


def _warn_of_oddities(
    log: LogReading, objective: Objective | None, warn: Callable[[str], None]
) -> None:
    if objective and objective.step and not log.saw_step and not log.restarted:
        warn(
            f"A trial never printed the counter {objective.step!r}, so its n-th value was taken "
            "as step n. Correct sweep.objective.step."
        )
    if log.traceback:
        warn(
            "A trial exited 0 with an objective, but printed a traceback: one of its processes "
            "may have crashed. Look at `sweepyard logs`."
        )
