"""The `aws` and `local` sections."""

from pydantic import Field, PositiveFloat

from sweepyard.spec.base import Section


class Vpc(Section):
    subnets: list[str] = Field(min_length=1, description="Subnet ids.")
    security_group_ids: list[str] = Field(min_length=1, description="Security group ids.")


class Fsx(Section):
    file_system_id: str = Field(description="An existing FSx for Lustre file system.")


class AwsSettings(Section):
    stack: str | None = Field(default=None, description="Read the rest from this stack's outputs.")
    region: str | None = Field(default=None, description="Default: your AWS profile's.")
    bucket: str | None = Field(default=None, description="Holds data, code, runs and models.")
    role_arn: str | None = Field(default=None, description="The jobs' execution role.")
    kms_key_id: str | None = Field(default=None, description="Encrypts objects and volumes.")
    vpc: Vpc | None = Field(default=None, description="Run jobs in this network.")
    fsx: Fsx | None = Field(default=None, description="For `input_mode: FSx`.")
    prices: dict[str, PositiveFloat] = Field(
        default={}, description="Your own USD per hour, by instance type."
    )
    transfer_allowance_s: int = Field(
        default=600, ge=0, description="Billed download and upload time reserved for each job."
    )


class LocalSettings(Section):
    python: str | None = Field(
        default=None, description="The interpreter for scripts. Default: Sweepyard's."
    )
