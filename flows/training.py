"""The flows that spend money."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, WithJsonSchema

from sweepyard.flows.base import pipeline_flow
from sweepyard.jobs.spec import TargetName
from sweepyard.result import Run
from sweepyard.spec.data import InputMode
from sweepyard.spec.pipeline import Pipeline
from sweepyard.tasks import steps
from sweepyard.tasks.session import open_run
from sweepyard.tasks.settings import Settings, checked

#: Python callers may pass any of these; a form shows one line of text.
AnyPipeline = Annotated[Pipeline | str | Path, WithJsonSchema({"type": "string"})]


@pipeline_flow
def retrain(
    pipeline: AnyPipeline,
    target: TargetName = "local",
    run_id: str | None = None,
    settings: Settings | None = None,
) -> Run:
    """Validate the data, sweep, size the hardware and register the best model."""
    with open_run(pipeline, target, run_id, settings) as run:
        if not run.finished:
            steps.validate(run)
            steps.stage(run)
            steps.sweep(run)
            steps.analyze(run)
            steps.evaluate(run)
            steps.register(run)
            steps.report(run)
    return Run.from_record(run.record)


@pipeline_flow
def sweep(
    pipeline: AnyPipeline,
    target: TargetName = "local",
    run_id: str | None = None,
    settings: Settings | None = None,
) -> Run:
    """Explore the search space. Registers nothing."""
    with open_run(pipeline, target, run_id, settings, kind="sweep") as run:
        steps.validate(run)
        steps.stage(run)
        steps.sweep(run)
        steps.analyze(run)
        steps.report(run)
    return Run.from_record(run.record)


@pipeline_flow
def bakeoff(
    pipeline: AnyPipeline,
    target: TargetName = "local",
    run_id: str | None = None,
    instance_types: list[str] | None = None,
    instance_counts: list[Annotated[int, Field(ge=1)]] | None = None,
    input_modes: list[InputMode] | None = None,
    deadline_s: Annotated[float, Field(gt=0)] | None = None,
    settings: Settings | None = None,
) -> Run:
    """Run one configuration on several kinds of hardware, and rank them by cost and time."""
    from sweepyard.sizing.variants import Choices

    asked = {
        "instance_types": instance_types or [],
        "instance_counts": instance_counts or [],
        "input_modes": input_modes or [],
        "deadline_s": deadline_s,
    }
    choices = checked(Choices, asked, "bakeoff")
    with open_run(pipeline, target, run_id, settings, kind="bakeoff", choices=choices) as run:
        steps.validate(run)
        steps.compare(run, choices)
        steps.analyze(run)
        steps.report(run)
    return Run.from_record(run.record)
