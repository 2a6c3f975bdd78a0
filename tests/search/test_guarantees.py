"""The four guarantees under seeded random weather, judged by the stand-in's own ledger."""

import dataclasses
import itertools
import random
from collections import defaultdict

import pytest

from standin import AWS_DELAYS, Quotas, Script
from support.packing import StandInCrew, assert_cost_is_split, curve, poll_slowly
from support.simulation import RUN, learning, loss_at, nth, trial_of
from support.workers import Course
from sweepyard.errors import RunBusy, RunStopped
from sweepyard.runs.hold import LAPSE_S
from sweepyard.search.stopping import reap, request_stop, stop_run

TRIALS = 7
EPOCHS = 10
BROKEN_ABOVE = 0.9


def scenario(rng):
    spot = rng.random() < 0.4
    training = {
        "spot": spot,
        "keep_alive_s": 0 if spot else rng.choice([0, 300]),
        "fallback_instance_types": rng.choice([[], ["ml.c5.2xlarge"]]),
    }
    sweep = {
        "objective": {"metric": "loss", "goal": "minimize", "step": rng.choice([None, "epoch"])},
        "max_trials": TRIALS,
        "max_parallel": rng.randint(2, 5),
        "early_stopping": rng.choice(["none", "asha"]),
        "budget_usd": rng.choice([None, 0.3, 0.45, 1.0]),
        "seed": rng.randrange(1000),
    }
    return {"training": training, "sweep": sweep}


def play(request):
    x = float(request["HyperParameters"]["x"])
    if x > BROKEN_ABOVE:
        return Script(20, [(10, "ValueError: x is too high")], exit_code=1)
    return learning(EPOCHS, checkpoint_every_s=70, toolkit_dump=True)(request)


def bad_weather(aws, rng):
    for fault in ("throttle", "server_error", "lost_reply"):
        aws.faults.inject(fault, probability=rng.choice([0, 0.02, 0.08]))
    aws.faults.inject("lost_reply", operation="CreateTrainingJob", probability=0.3)
    # Long enough to outlast a call's own retries.
    aws.faults.inject("server_error", "sagemaker", times=20, skip=rng.randint(5, 60))
    aws.faults.no_capacity("ml.m5.xlarge", times=rng.randint(0, 2))
    aws.faults.interrupt_spot(probability=0.4, within_s=250)


def writes(call):
    return call.operation in ("CreateTrainingJob", "StopTrainingJob", "PutObject")


def suffer(simulation, rng):
    """One controller's life, ended by a kill, a stop, or a kill in the middle of a stop."""
    aws = simulation.aws
    if rng.random() < 0.35:
        due = nth(rng.randint(2, 12), lambda call: call.operation == "ListTrainingJobs")
        stop = f"s3://{aws.bucket}/sweepyard/runs/{RUN}/stop.json"
        remove = aws.before_call(
            lambda call: due(call) and aws.objects.put(stop, b'{"format": 1, "reason": "test"}')
        )
    else:
        remove = None
    moment = rng.choice([nth(rng.randint(1, 150)), nth(rng.randint(1, 25), writes)])
    with simulation.killed(moment, after=rng.random() < 0.7) as fatal:
        try:
            simulation.run()
        except RunStopped:
            simulation.assert_nothing_left()
        except RunBusy:
            pass  # the last controller's hold has not lapsed yet
    if remove:
        remove()
    if not fatal:
        return
    aws.clock.sleep(rng.choice([10, LAPSE_S + 1, 3000]))
    follow_up = rng.choice(["nothing", "nothing", "stop", "reap"])
    if follow_up == "stop" and aws.ledger.jobs():
        stop_run(simulation.target(), RUN)
        simulation.assert_nothing_left()
    elif follow_up == "reap":
        request_stop(simulation.target(), RUN)
        aws.clock.sleep(LAPSE_S + 1)
        reap(simulation.target())
        simulation.assert_nothing_left()


def assert_none_ran_twice(ledger):
    """A trial has another job only after its last one found no capacity or was stopped."""
    attempts = defaultdict(list)
    for job in ledger.jobs():
        attempts[trial_of(job)].append(job)
    for jobs in attempts.values():
        for earlier, later in itertools.pairwise(sorted(jobs, key=lambda job: job.created)):
            assert earlier.ended <= later.created
            assert earlier.status == "Stopped" or "CapacityError" in earlier.failure_reason


def assert_results_are_true(record):
    for trial in record.trials:
        x = trial.params["x"]
        if trial.status == "completed":
            assert trial.objective == loss_at(x, EPOCHS)
        elif trial.status == "failed":
            assert x > BROKEN_ABOVE
            assert "x is too high" in trial.reason
        else:
            assert trial.status == "pruned" or (trial.status == "stopped" and record.budget_reached)
    assert len(record.trials) == TRIALS or record.budget_reached


def troubled_crew(rng):
    """Workers that lose the store now and then, and that some trials bring down at first."""
    outage_s, deadly_below = rng.choice([0, 20, 90]), rng.choice([0, 0.15])

    def course_of(params, order):
        x = params["x"]
        if x > BROKEN_ABOVE:
            return Course(20, [(10, "ValueError: x is too high")], "failed")
        deadly = x < deadly_below and order.attempt == 1
        return curve(x, EPOCHS, checkpoint_every_s=70, kills_worker=deadly)

    return StandInCrew(course_of, outage=lambda now: 400 <= now % 700 < 400 + outage_s)


def cases(packed, quick, total):
    slow = [pytest.mark.slow]
    return [pytest.param(packed, seed, marks=slow * (seed >= quick)) for seed in range(total)]


@pytest.mark.parametrize(("packed", "seed"), [*cases(False, 4, 40), *cases(True, 3, 24)])
def test_guarantees_hold_in_any_weather(simulate, monkeypatch, packed, seed):
    poll_slowly(monkeypatch)
    rng = random.Random(seed)
    crew = troubled_crew(rng) if packed else None
    random.seed(seed)  # the retries' jitter
    quota = rng.choice([2, 3, 1000])
    simulation = simulate(
        {
            "play": crew.play if packed else play,
            "seed": seed,
            "quotas": Quotas(on_demand={"ml.m5.xlarge": quota}, spot={"ml.m5.xlarge": quota}),
            "delays": dataclasses.replace(AWS_DELAYS, log_s=rng.choice([2, 20])),
        },
        **scenario(rng),
    )
    if packed:
        slots = rng.choice([1, 2, 3, "auto"])
        simulation.change(sweep={"reuse_instances": True, "trials_per_instance": slots})
    aws, sweep = simulation.aws, simulation.pipeline.sweep
    bad_weather(aws, rng)

    for _ in range(rng.randint(2, 5)):
        suffer(simulation, rng)
    aws.clock.sleep(LAPSE_S + 1)
    record = simulation.run()

    assert record.status == "completed"
    assert aws.ledger.usd() <= (sweep.budget_usd or 1e9)
    if packed:
        assert crew.most_at_once() <= sweep.max_parallel
        crew.assert_none_ran_twice()
        crew.assert_limits_fit()
        crew.assert_never_idle_for_a_minute()
        assert_cost_is_split(record)
    else:
        assert aws.ledger.peak_jobs <= sweep.max_parallel
        assert_none_ran_twice(aws.ledger)
    assert_results_are_true(record)
    simulation.assert_nothing_left()
    simulation.assert_books_balance(record)
    assert record.model.version == 1
    jobs = len(aws.ledger.jobs())
    assert simulation.run().model == record.model
    assert len(aws.ledger.jobs()) == jobs
