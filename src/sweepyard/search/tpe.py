"""Optuna's TPE behind ask and tell."""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from sweepyard.runs.record import Trial
from sweepyard.spec.sweep import Dimension, Sweep


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices is not None:
        # Optuna would take True for 1, so it chooses among the choices' reprs.
        return CategoricalDistribution([repr(choice) for choice in dimension.choices])
    low, high = dimension.bounds
    if dimension.type == "int":
        return IntDistribution(int(low), int(high), log=dimension.log)
    return FloatDistribution(low, high, log=dimension.log)


class Tpe:
    def __init__(self, sweep: Sweep, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._sweep = sweep
        self._space = {name: _distribution(values) for name, values in sweep.space.items()}
        self._choices = {
            name: {repr(choice): choice for choice in values.choices}
            for name, values in sweep.space.items()
            if values.choices is not None
        }
        # Running trials count as bad ones, which keeps parallel trials apart.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5, constant_liar=True)
        self._study = optuna.create_study(sampler=sampler)
        self._running: dict[int, optuna.Trial] = {}

    def ask(self, number: int) -> dict[str, Any]:
        asked = self._running[number] = self._study.ask(self._space)
        return {
            name: self._choices[name][value] if name in self._choices else value
            for name, value in asked.params.items()
        }

    def tell(self, trial: Trial) -> None:
        """The trial may have other parameters than were suggested, or never have been."""
        params = {k: repr(v) if k in self._choices else v for k, v in trial.params.items()}
        asked = self._running.get(trial.number)
        if asked is None or asked.params != params:
            if asked is not None:
                self._study.tell(asked, state=TrialState.FAIL)
            self._study.enqueue_trial(params)
            asked = self._running[trial.number] = self._study.ask(self._space)
        if trial.status == "running":
            return
        del self._running[trial.number]
        loss = None if trial.objective is None else self._sweep.objective.loss(trial.objective)
        if trial.status == "completed":
            self._study.tell(asked, loss)
        elif trial.status == "stopped":
            self._study.tell(asked, state=TrialState.FAIL)
        else:
            # A failed trial is told as pruned with no value, so its region counts as the worst.
            if loss is not None:
                asked.report(loss, int(trial.curve[-1][0]))
            self._study.tell(asked, state=TrialState.PRUNED)
