"""Stopping a run from outside it, whether its controller is alive or not."""

from dataclasses import dataclass

from sweepyard.errors import RunBusy, SweepyardError
from sweepyard.runs.context import STOP, HeldRun, stop_reason
from sweepyard.runs.ending import end_run
from sweepyard.runs.hold import HOLD, LAPSE_S, Hold, read_holder
from sweepyard.runs.journal import Journal, load_record
from sweepyard.runs.paths import ACTIVE, RunPaths, check_run_id
from sweepyard.runs.record import RunRecord
from sweepyard.runs.stored import encode
from sweepyard.search.controller import wind_down
from sweepyard.target import Target

REQUESTED = "The run was stopped on request."
SILENT_S = 1800
#: How long a live controller that has no job, because it is busy with the data, is waited for.
IDLE_WAIT_S = 30
#: A live controller has marked every job as stopping by now.
ANSWER_S = 15
#: Enough for a dead controller's hold to lapse, or for a live one to see its jobs end.
WAIT_S = 2 * LAPSE_S


@dataclass(frozen=True)
class Reaped:
    run_id: str
    silent_s: float
    jobs: list[str]  # those that its record had as live or kept warm
    error: str | None = None


def request_stop(target: Target, run_id: str, reason: str = REQUESTED) -> None:
    """Record the intent. The controller, `stop_run` or the reaper carries it out."""
    target.store.put(RunPaths(target.store, check_run_id(run_id)).key(STOP), encode(reason=reason))


def stop_run(target: Target, run_id: str, reason: str = REQUESTED) -> RunRecord:
    """Stop the run's jobs and release its warm pools. Harmless on a run that has ended.

    The record still says `running` if a live controller has not yet acted on the request.
    """
    record = load_record(target.store, run_id)
    if _is_over(record):
        return record
    reason = stop_reason(RunPaths(target.store, run_id)) or reason
    request_stop(target, run_id, reason)
    began, told = target.clock.now(), False
    while True:
        try:
            return _take_over_and_stop(target, run_id, reason)
        except RunBusy:
            pass
        # Its holder may be dead on another machine. A live one needs all of AWS's stop rate.
        if not told and target.clock.now() - began >= ANSWER_S:
            for job in record.jobs.values():
                if job.live and not job.stop_requested:
                    target.backend.stop(job.name)
            told = True
        target.backend.wait()
        record = load_record(target.store, run_id)
        patience = WAIT_S if _open_jobs(record) else IDLE_WAIT_S
        if _is_over(record) or target.clock.now() - began > patience:
            return record


def reap(target: Target, silent_s: float = SILENT_S, dry_run: bool = False) -> list[Reaped]:
    """Stop the runs whose controller has been silent that long, or died while stopping.

    Only jobs named in this store's run records are touched.
    """
    reaped = []
    for entry in list(target.store.list(ACTIVE)):
        run_id = entry.key.removeprefix(ACTIVE)
        try:
            if found := _reap(target, RunPaths(target.store, run_id), silent_s, dry_run):
                reaped.append(found)
        except RunBusy:
            continue  # resumed just now
        except SweepyardError as error:  # one run's trouble must not spare the others
            reaped.append(Reaped(run_id, 0.0, [], str(error)))
    return reaped


def _reap(target: Target, paths: RunPaths, silent_s: float, dry_run: bool) -> Reaped | None:
    now = target.clock.now()
    found = read_holder(target.store, paths.key(HOLD))
    if found and found[0].alive(now):
        return None
    journal = Journal.open(paths)
    if journal is None or _is_over(journal.record):
        return None
    silence = now - (found[0].beat_at if found else journal.record.created_at)
    asked = stop_reason(paths)
    if not asked and silence < silent_s:
        return None
    if not dry_run:
        reason = asked or f"Its controller had been silent for {silence / 60:.0f} minutes."
        _take_over_and_stop(target, paths.run_id, reason)
    return Reaped(paths.run_id, silence, _open_jobs(journal.record))


def _take_over_and_stop(target: Target, run_id: str, reason: str) -> RunRecord:
    paths = RunPaths(target.store, run_id)
    with Hold(target.store, paths.key(HOLD), target.clock, f"Run {run_id}") as hold:
        journal = Journal.open(paths)
        if journal is None or _is_over(journal.record):
            return load_record(target.store, run_id)
        request_stop(target, run_id, reason)
        run = HeldRun(target, journal, hold)
        wind_down(run, reason)
        end_run(run, "stopped", reason)
        return run.record


def _open_jobs(record: RunRecord) -> list[str]:
    return [job.name for job in record.jobs.values() if job.open]


def _is_over(record: RunRecord) -> bool:
    return record.status != "running" and not _open_jobs(record)
