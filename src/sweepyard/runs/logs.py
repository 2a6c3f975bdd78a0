"""A trial's log, wherever it ran."""

from collections.abc import Iterator

from sweepyard.jobs.backend import LogLine
from sweepyard.runs.record import RunRecord, Trial
from sweepyard.target import Target


def trial_log(target: Target, record: RunRecord, trial: Trial) -> Iterator[LogLine]:
    """Every attempt's lines, oldest attempt first."""
    for name in trial.job_names:
        yield from target.backend.logs(name)
