"""Asynchronous successive halving: stop trials that are behind at a rung."""

from collections import defaultdict

from sweepyard.runs.record import Trial
from sweepyard.spec.sweep import Objective

FIRST_RUNG = 8
FACTOR = 3


class Pruner:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._rungs: dict[int, dict[str, float]] = defaultdict(dict)

    def observe(self, trial: Trial) -> str | None:
        """Take in a trial's curve so far. Returns why it should stop, if it should."""
        rung, reason = FIRST_RUNG, None
        while trial.curve and trial.curve[-1][0] >= rung:
            losses = self._rungs[rung]
            if trial.key not in losses:
                value = next(value for step, value in trial.curve if step >= rung)
                losses[trial.key] = float("inf") if value is None else self._objective.loss(value)
                ahead = sum(loss < losses[trial.key] for loss in losses.values())
                if len(losses) >= FACTOR and ahead >= len(losses) / FACTOR:
                    reason = f"At step {rung} it was behind {ahead} of {len(losses)} trials."
            rung *= FACTOR
        return reason
