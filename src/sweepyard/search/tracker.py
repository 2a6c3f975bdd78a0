"""Following attempts from their start to their verdict."""

from collections.abc import Callable, Iterator

from sweepyard.runs.context import HeldRun
from sweepyard.runs.observer import observers
from sweepyard.runs.record import Trial
from sweepyard.search.judging import judge
from sweepyard.search.metrics import MetricParser
from sweepyard.search.placing import Placer
from sweepyard.search.reading import LogReading
from sweepyard.spec.sweep import Objective


class Tracker:
    """Needs only the record, so whoever stops a run can still collect what had finished."""

    def __init__(self, run: HeldRun, placer: Placer) -> None:
        self._run = run
        self._placer = placer
        self._objective = Objective.model_validate(run.record.objective)
        self._warnings: list[str] = []
        self._parser = MetricParser(self._objective, self._warn_later)
        self._grown: set[str] = set()
        self.active: dict[str, tuple[Trial, LogReading]] = {}

    def follow(self, trial: Trial) -> None:
        carried = trial.carried_step
        earlier = [] if carried is None else [p for p in trial.curve if p[0] <= carried]
        parser = self._parser if self._objective_of(trial) else None
        self.active[trial.key] = trial, LogReading(parser, earlier)

    def read(self) -> Iterator[Trial]:
        """Read new lines. Gives the trials whose curves grew and whose steps can be trusted."""
        for key, line in self._placer.lines():
            self.active[key][1].feed(line)
            self._grown.add(key)
        while self._warnings:
            self._run.warn(self._warnings.pop())
        for key in sorted(self._grown & self.active.keys()):
            trial, log = self.active[key]
            trial.curve = list(log.curve)
            if trial.curve and (log.saw_step or not log.restarted):
                yield trial
            self._grown.discard(key)

    def settle(self, on_end: Callable[[Trial], None]) -> None:
        """Judge the attempts that are over. `on_end` gets each trial, ended or waiting."""
        judged = []
        try:
            for trial, outcome in self._placer.ended():
                _, log = self.active.pop(trial.key)
                judge(self._run, trial, outcome, log, self._objective_of(trial), self._warn_later)
                judged.append(trial)
                on_end(trial)
                if trial.status != "running":
                    announce_end(trial)
        finally:
            self._run.save(*judged)
        while self._warnings:
            self._run.warn(self._warnings.pop())

    def _objective_of(self, trial: Trial) -> Objective | None:
        if trial.role == "evaluate":  # it prints one value, and no counter
            return self._objective.model_copy(update={"step": None})
        return None if trial.role == "preload" else self._objective

    def _warn_later(self, text: str) -> None:
        """Storing a warning can fail, which must not cut off a line or a verdict."""
        if text not in self._warnings:
            self._warnings.append(text)


def announce_end(trial: Trial) -> None:
    for observer in observers():
        observer.trial_ended(trial)
