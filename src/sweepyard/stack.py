"""What a pipeline's `aws.stack` stands for: the outputs of a CloudFormation stack."""

from typing import Any

from sweepyard.aws import Aws
from sweepyard.errors import AwsError, ConfigError
from sweepyard.spec.aws import AwsSettings, Fsx, Vpc

#: Of the template's parameters and outputs. The stack gives its own as the output `Format`.
STACK_FORMAT = 1


def describe_stack(aws: Aws, name: str) -> dict[str, Any] | None:
    try:
        return dict(aws.call("cloudformation", "describe_stacks", StackName=name)["Stacks"][0])
    except AwsError as error:
        if "does not exist" in str(error):
            return None
        raise


def outputs_of(stack: dict[str, Any]) -> dict[str, str]:
    outputs = {each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", ())}
    if outputs.get("Format", "").isdigit() and int(outputs["Format"]) > STACK_FORMAT:
        raise ConfigError(
            f"The stack {stack['StackName']} was made by a newer Sweepyard; upgrade this one."
        )
    return outputs


def with_outputs(settings: AwsSettings, aws: Aws) -> AwsSettings:
    """The settings, with the stack's value for each key that they leave out."""
    name = settings.stack or ""
    stack = describe_stack(aws, name)
    if stack is None:
        raise ConfigError(
            f"aws.stack: there is no stack {name} in {aws.region}. "
            f"Check the region, or create it with `sweepyard infra up --stack {name}`."
        )
    outputs = outputs_of(stack)
    if not {"Bucket", "RoleArn"} <= outputs.keys():
        raise ConfigError(
            f"aws.stack: {name} ({stack['StackStatus']}) has no Bucket and RoleArn outputs. "
            "Name a stack that `sweepyard infra up` has finished making."
        )
    found: dict[str, Any] = {"bucket": outputs["Bucket"], "role_arn": outputs["RoleArn"]}
    if outputs.get("Subnets") and outputs.get("SecurityGroup"):
        found["vpc"] = Vpc(
            subnets=outputs["Subnets"].split(","), security_group_ids=[outputs["SecurityGroup"]]
        )
    if outputs.get("FileSystemId"):
        found["fsx"] = Fsx.model_construct(file_system_id=outputs["FileSystemId"])
    return settings.model_copy(
        update={key: value for key, value in found.items() if getattr(settings, key) is None}
    )
