"""A target is a backend, a store and a registry: this machine's, or an AWS account's."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sweepyard.aws import Aws
from sweepyard.clock import Clock, SystemClock
from sweepyard.errors import ConfigError
from sweepyard.home import home
from sweepyard.jobs.backend import Backend
from sweepyard.jobs.spec import Site, TargetName
from sweepyard.spec.aws import AwsSettings
from sweepyard.spec.pipeline import Pipeline
from sweepyard.store import FolderStore, S3Store, Store

if TYPE_CHECKING:
    from sweepyard.catalog import Catalog

PLACEHOLDER_ROLE = "arn:aws:iam::000000000000:role/placeholder"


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
        return Site(self.name, self.aws.region, role, settings.vpc, settings.kms_key_id)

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
    settings = pipeline.aws if pipeline else AwsSettings()
    clock = clock or SystemClock()
    aws = Aws(settings.region or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1", clock)
    if name == "local":
        python = pipeline.local.python if pipeline else None
        return Target("local", settings, FolderStore(home()), clock, aws, python, offline)
    if name != "aws":
        raise ConfigError(f"There is no target {name!r}; use local or aws.")
    if not settings.bucket:
        raise ConfigError("The aws target needs a bucket; set aws.bucket or aws.stack.")
    store = S3Store(aws, settings.bucket, kms_key_id=settings.kms_key_id)
    return Target("aws", settings, store, clock, aws, offline=offline)
