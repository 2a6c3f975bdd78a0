"""A target is a backend, a store and a registry: this machine's, or an AWS account's."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from sweepyard.aws import Aws, find_region
from sweepyard.clock import Clock, SystemClock
from sweepyard.errors import ConfigError
from sweepyard.home import home
from sweepyard.jobs.backend import Backend
from sweepyard.jobs.images import publishes_in
from sweepyard.jobs.spec import Site, TargetName
from sweepyard.spec.aws import REGION_PATTERN, AwsSettings
from sweepyard.spec.pipeline import Pipeline
from sweepyard.store import FolderStore, S3Store, Store

if TYPE_CHECKING:
    from sweepyard.catalog import Catalog

PLACEHOLDER_ROLE = "arn:aws:iam::000000000000:role/placeholder"
PLACEHOLDER_BUCKET = "placeholder-bucket"
PLACEHOLDER_REGION = "us-east-1"


@dataclass
class Target:
    name: TargetName
    settings: AwsSettings  # with the stack's outputs filled in
    store: Store
    clock: Clock
    aws: Aws  # a local run uses it too, for s3:// sources
    python: str | None = None
    offline: bool = False  # for the plan: nothing may touch the network

    @cached_property
    def site(self) -> Site:
        settings = self.settings
        role = settings.role_arn or PLACEHOLDER_ROLE
        region = self.aws.region
        if self.name == "local" and not settings.region and not publishes_in(region):
            region = PLACEHOLDER_REGION  # a profile for, say, another S3 service stops no local run
        return Site(self.name, region, role, settings.vpc, settings.kms_key_id)

    @cached_property
    def catalog(self) -> "Catalog":
        from sweepyard.catalog import open_catalog

        online = self.name == "aws" and not self.offline
        return open_catalog(self.settings, self.aws if online else None)

    @cached_property
    def backend(self) -> Backend:
        if self.name == "local":
            from sweepyard.jobs.local import LocalBackend

            return LocalBackend(Path(self.store.uri("jobs")), self.python)
        from sweepyard.jobs.sagemaker import SageMakerBackend

        return SageMakerBackend(self.aws, self.catalog)


def open_target(
    name: str,
    pipeline: Pipeline | None = None,
    *,
    clock: Clock | None = None,
    offline: bool = False,
) -> Target:
    """Reads `aws.stack` unless `offline`, when placeholders stand for what is not known."""
    settings = pipeline.aws if pipeline else AwsSettings()
    clock = clock or SystemClock()
    if name == "aws":
        return _aws_target(settings, clock, offline)
    if name != "local":
        raise ConfigError(f"There is no target {name!r}; use local or aws.")
    aws = Aws(find_region(settings.region) or PLACEHOLDER_REGION, clock)
    python = pipeline.local.python if pipeline else None
    return Target("local", settings, FolderStore(home()), clock, aws, python, offline)


def find_target(
    name: str | None = None,
    *,
    pipeline: Pipeline | str | Path | None = None,
    stack: str | None = None,
    bucket: str | None = None,
    region: str | None = None,
) -> Target:
    """For commands with no pipeline file. A stack or a bucket implies the aws target."""
    if (name or ("aws" if stack or bucket else "local")) != "aws":
        return open_target(name or "local")
    settings = find_settings(pipeline, stack=stack, bucket=bucket, region=region)
    if not (settings.stack or settings.bucket):
        raise ConfigError(
            "Say where on AWS to look: pass --pipeline FILE, --stack NAME or --bucket NAME, "
            "or set SWEEPYARD_PIPELINE, SWEEPYARD_STACK or SWEEPYARD_BUCKET."
        )
    return _aws_target(settings, SystemClock(), offline=False)


def find_settings(
    pipeline: Pipeline | str | Path | None = None,
    *,
    stack: str | None = None,
    bucket: str | None = None,
    region: str | None = None,
) -> AwsSettings:
    """The pipeline's `aws` section, if there is one, with the other arguments over it."""
    if isinstance(pipeline, str | Path):
        pipeline = Pipeline.load(pipeline)
    values: dict[str, Any] = pipeline.aws.model_dump() if pipeline else {}
    if stack:
        values["bucket"] = None  # the file's would hide the stack's
    given = {"stack": stack, "bucket": bucket, "region": region}
    try:
        return AwsSettings.model_validate(values | {k: v for k, v in given.items() if v})
    except ValidationError as error:
        problems = (
            f"--{each['loc'][0]}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()
        )
        raise ConfigError("\n".join(problems)) from error


def open_aws(region: str | None = None, clock: Clock | None = None) -> Aws:
    """Clients for the given region, else the environment's or the profile's."""
    found = find_region(region)
    if found and re.fullmatch(REGION_PATTERN, found):
        return Aws(found, clock)
    raise ConfigError(
        (f"{found!r} is not an AWS region." if found else "No AWS region is set.")
        + " Set aws.region in the pipeline file, pass --region, "
        "or set AWS_REGION or a region in your AWS profile."
    )


def _aws_target(settings: AwsSettings, clock: Clock, offline: bool) -> Target:
    if offline:
        aws = Aws(find_region(settings.region) or PLACEHOLDER_REGION, clock)
    else:
        aws = open_aws(settings.region, clock)
        if settings.stack:
            from sweepyard.stack import with_outputs

            settings = with_outputs(settings, aws)
        if not settings.bucket:
            raise ConfigError(
                "The aws target needs a bucket. Set aws.bucket and aws.role_arn, or run "
                "`sweepyard infra up` and set aws.stack."
            )
    store = S3Store(aws, settings.bucket or PLACEHOLDER_BUCKET, kms_key_id=settings.kms_key_id)
    return Target("aws", settings, store, clock, aws, offline=offline)
