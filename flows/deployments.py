"""The deployments that a pipeline gets, for `serve`, `deploy` and prefect.yaml."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from sweepyard.flows import form
from sweepyard.flows.reaper import reap
from sweepyard.flows.server import NO_TELEMETRY
from sweepyard.flows.training import bakeoff, retrain, sweep
from sweepyard.planning import make_plan
from sweepyard.spec.pipeline import Pipeline
from sweepyard.target import open_target
from sweepyard.tasks import published
from sweepyard.tasks.settings import Settings

REAP_CRON = "*/15 * * * *"


def deployments_of(
    pipeline: Pipeline, reference: str, target: str, overrides: Sequence[str] = ()
) -> list[RunnerDeployment]:
    """`retrain/NAME`, `sweep/NAME`, `bakeoff/NAME`, and the reaper of the pipeline's store."""
    values = form_values(pipeline) | ({"overrides": list(overrides)} if overrides else {})
    shared = {"pipeline": reference, "target": target}
    when = pipeline.schedule
    cron = Cron(when.cron, timezone=when.timezone, slug="retrain") if when else None
    # A bake-off runs one configuration on hardware of its own choosing.
    budget = {key: values[key] for key in ("budget_usd", "overrides") if key in values}
    made = [
        _deployment(retrain, pipeline.name, shared | {"settings": values}, cron),
        _deployment(sweep, pipeline.name, shared | {"settings": values}),
        _deployment(bakeoff, pipeline.name, shared | {"settings": budget}),
    ]
    schemas = [deployment._parameter_openapi_schema.properties for deployment in made]
    for schema in schemas:
        form.fit_to(pipeline, schema)
    fields = schemas[-1]["settings"]["properties"]
    schemas[-1]["settings"]["properties"] = {k: fields[k] for k in ("budget_usd", "overrides")}
    return [*made, _reaper(pipeline, target)]


def form_values(pipeline: Pipeline) -> dict[str, Any]:
    return Settings.of(pipeline).model_dump(mode="json", exclude_defaults=True)


def deployment_name(name: str) -> str:
    return re.sub(r"[/%&<>?#]", "-", name)  # Prefect refuses these, or cannot look them up


def drop_removed_schedule(pipeline: Pipeline) -> None:
    """Updating a deployment adds and changes schedules, but Prefect never removes one."""
    if pipeline.schedule:
        return
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(f"retrain/{deployment_name(pipeline.name)}")
        for schedule in deployment.schedules:
            if schedule.slug == "retrain":
                client.delete_deployment_schedule(deployment.id, schedule.id)


def deploy(pipeline: Pipeline, target: str, pool: str) -> tuple[str, list[str]]:
    """Publish a pipeline for a work pool. Returns its reference and its deployments' names."""
    reference = published.publish(pipeline, target)
    _ensure_pool(pool)
    made = deployments_of(pipeline, reference, target)
    for deployment in made:
        deployment.job_variables = {"env": dict(NO_TELEMETRY)}
        deployment.apply(work_pool_name=pool)
    drop_removed_schedule(pipeline)
    return reference, [deployment.full_name for deployment in made]


def publish(file: str, target: str = "local") -> dict[str, Any]:
    """A build step for prefect.yaml. `file` counts from that file's folder.

    Returns the `pipeline`, `target` and `settings` to give a deployment as its parameters,
    and the `cron` and `timezone` of the file's schedule, if it has one.
    """
    pipeline = Pipeline.load(_prefect_file().parent / file)
    make_plan(pipeline, open_target(target, pipeline, offline=True))
    reference = published.publish(pipeline, target)
    when = pipeline.schedule.model_dump() if pipeline.schedule else {}
    return {"pipeline": reference, "target": target, "settings": form_values(pipeline), **when}


def _prefect_file() -> Path:
    """Prefect does not tell a step which file it is in, so this reads the command line."""
    words = [part for word in sys.argv for part in word.split("=", 1)]
    option = "--prefect-file"
    return Path(words[words.index(option) + 1] if option in words else "prefect.yaml")


def _reaper(pipeline: Pipeline, target: str) -> RunnerDeployment:
    aws = pipeline.aws
    place = {"stack": aws.stack, "bucket": aws.bucket, "region": aws.region}
    place = {key: value for key, value in place.items() if value and target == "aws"}
    store = place.get("bucket") or "-".join(filter(None, (aws.stack, aws.region)))
    name = f"aws-{store}" if target == "aws" else target
    return _deployment(reap, name, {"target": target, **place}, Cron(REAP_CRON, slug="reap"))


def _deployment(
    flow: Flow[..., Any], name: str, parameters: dict[str, Any], schedule: Schedule | None = None
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name=deployment_name(name),
        parameters=parameters,
        schedules=[schedule] if schedule else [],
        entrypoint_type=EntrypointType.MODULE_PATH,  # found wherever Sweepyard is installed
    )


def _ensure_pool(name: str) -> None:
    from prefect.workers.process import ProcessWorker

    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(name)
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(
                WorkPoolCreate(name=name, type="process", base_job_template=template)
            )
