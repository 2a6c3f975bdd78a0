import json
import math

import pytest

from standin import AwsError, VirtualClock
from support.commands import invoke
from support.requests import OWN_IMAGE, account_of, write_project
from sweepyard.errors import ConfigError
from sweepyard.planning import make_plan
from sweepyard.spec.pipeline import Pipeline
from sweepyard.target import open_target

M5 = "ml.m5.xlarge"


@pytest.fixture
def aws(start_aws):
    return start_aws(clock=VirtualClock())


@pytest.fixture
def check(aws, tmp_path):
    def run(account=None, **sections):
        file = write_project(tmp_path, aws=account_of(aws) | (account or {}), **sections)
        pipeline = Pipeline.load(file)
        return make_plan(pipeline, open_target("aws", pipeline, clock=aws.clock), check=True)

    return run


def test_a_ready_account_passes_and_is_only_read(aws, tmp_path, capsys):
    file = write_project(tmp_path, aws=account_of(aws))
    plan = invoke(capsys, "plan", file, "--target", "aws", "--check", "--json").json
    notes = " ".join(plan["notes"])
    assert all(word in notes for word in ("Signed in", aws.bucket, "may assume", "job usage' is"))
    assert not any("Could not" in warning for warning in plan["warnings"])
    assert not plan["prices_estimated"]
    assert all(name.startswith(("Get", "List", "Head", "Describe")) for name in aws.ledger.counts())


@pytest.mark.parametrize(
    ("kind", "training", "quota"),
    [
        ("on_demand", {}, f"{M5} for training job usage"),
        ("spot", {"spot": True}, f"{M5} for spot training job usage"),
        ("warm_pool", {"keep_alive_s": 60}, f"{M5} for training warm pool usage"),
    ],
)
def test_a_quota_of_zero_is_an_error_that_names_it(aws, check, kind, training, quota):
    getattr(aws.quotas, kind)[M5] = 0
    with pytest.raises(ConfigError, match=f"quota '{quota}' is 0"):
        check(training=training)


@pytest.mark.parametrize("kind", ["on_demand", "warm_pool"])
def test_a_fallback_with_no_quota_is_only_a_warning(aws, check, kind):
    getattr(aws.quotas, kind)[M5] = 0
    types = {"instance_type": "ml.c5.xlarge", "fallback_instance_types": [M5], "keep_alive_s": 60}
    assert any(f"{M5} will be passed over" in each for each in check(training=types).warnings)


def test_a_small_quota_means_that_trials_wait(aws, check):
    aws.quotas.on_demand[M5] = 2
    plan = check(sweep={"space": {"x": {"low": 0, "high": 1}}})
    assert any("could use 4, so trials will wait" in warning for warning in plan.warnings)


def test_a_bucket_or_image_in_another_region_and_a_missing_bucket(aws, check):
    aws.objects.create_bucket("far", "eu-west-1")
    with pytest.raises(ConfigError, match="far is in eu-west-1, but jobs run in us-east-1"):
        check({"bucket": "far"})
    with pytest.raises(ConfigError, match="there is no bucket missing"):
        check({"bucket": "missing"})
    with pytest.raises(ConfigError, match="image_uri is in us-west-2"):
        check(training={"image_uri": OWN_IMAGE.replace("east-1", "west-2")})


def test_a_role_that_cannot_run_jobs(aws, check):
    trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:*"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    role = aws.client("iam").create_role(RoleName="ec2", AssumeRolePolicyDocument=document)
    for arn, message in (
        (role["Role"]["Arn"], "SageMaker may not assume ec2"),
        (aws.role_arn + "-typo", "there is no role"),
        ("arn:aws:iam::999999999999:role/theirs", "is in account 999999999999"),
        (None, "role_arn is missing"),
    ):
        with pytest.raises(ConfigError, match=message):
            check({"role_arn": arn})


@pytest.mark.parametrize(
    ("service", "operation", "permission"),
    [
        ("iam", "GetRole", "iam:GetRole"),
        ("service-quotas", "ListServiceQuotas", "servicequotas:ListServiceQuotas"),
        ("s3", "HeadBucket", "s3:ListBucket"),
    ],
)
def test_what_the_caller_may_not_see_is_a_warning(aws, check, service, operation, permission):
    aws.faults.inject("access_denied", service, operation, times=math.inf)
    assert any(f"you lack {permission}" in warning for warning in check().warnings)


def test_credentials_that_are_wrong_or_missing(aws, check, monkeypatch):
    def refuse(call):
        raise AwsError("InvalidClientTokenId", "The security token is invalid.", 403)

    aws.before_call(refuse)
    with pytest.raises(ConfigError, match="does not accept your credentials"):
        check()
    monkeypatch.setenv("AWS_PROFILE", "missing")
    with pytest.raises(ConfigError, match="No AWS credentials"):
        check()
