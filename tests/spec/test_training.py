import pytest

from support.requests import OWN_IMAGE, write_project
from sweepyard.errors import ConfigError
from sweepyard.spec.pipeline import Pipeline

NO_SCRIPT = {"entry_point": None}


@pytest.mark.parametrize(
    ("training", "message"),
    [
        (NO_SCRIPT, "needs an entry_point"),
        ({"algorithm": "xgboost"}, "training.algorithm: a built-in algorithm runs no script"),
        (NO_SCRIPT | {"algorithm": "pca", "image_uri": OWN_IMAGE}, "has its own image"),
        (NO_SCRIPT | {"algorithm": "linear_learner"}, "did you mean linear-learner"),
        (NO_SCRIPT | {"algorithm": "pca", "framework": "pytorch"}, "applies only to a script"),
        (NO_SCRIPT | {"algorithm": "pca", "source_dir": "data"}, "nothing in it would run"),
        ({"source_dir": "data"}, "lies outside source_dir"),
        ({"entry_point": "s3://bucket/train.py"}, "must be on this machine"),
        ({"framework_version": "9.9"}, "no sklearn 9.9 training image; the newest are"),
        ({"framework_version": "1.2-1", "image_uri": OWN_IMAGE}, "image_uri is set"),
        ({"instance_type": "m5.xlarge"}, r"did you mean ml\.m5\.xlarge"),
        ({"fallback_instance_types": ["ml.g5.xlarg"]}, r"did you mean ml\.g5\.xlarge"),
        ({"fallback_instance_types": ["ml.m5.xlarge"]}, "tried twice"),
        ({"spot": True, "keep_alive_s": 60}, "training.keep_alive_s: SageMaker keeps no spot"),
        (NO_SCRIPT | {"algorithm": "pca", "spot": True, "max_runtime_s": 4000}, "3600 s on spot"),
        ({"hyperparameters": {"sagemaker_program": "x"}}, "use training.entry_point"),
        ({"hyperparameters": {" ": 1}}, "empty name"),
        ({"environment": {"SM_MODEL_DIR": "/x"}}, "sets SM_MODEL_DIR itself"),
        ({"tags": {"AWS:team": "x"}}, "reserved; rename AWS:team"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, training, message):
    with pytest.raises(ConfigError, match=message):
        Pipeline.load(write_project(tmp_path, training=training))


@pytest.mark.parametrize(
    ("aws", "message"),
    [
        ({"bucket": "s3://mine/data"}, "aws.bucket: .* no s3:// or folder"),
        ({"role_arn": "train"}, "aws.role_arn: .* give it in full"),
        ({"region": "us-east-1a"}, "aws.region: .* not an AWS region"),
        ({"stack": "my stack"}, "aws.stack: .* letters, digits and hyphens"),
        ({"fsx": {"file_system_id": "lustre"}}, "not a file system's id"),
        ({"prices": {"m5.xlarge": 1}}, r"did you mean ml\.m5\.xlarge"),
    ],
)
def test_malformed_account_settings_are_refused(tmp_path, aws, message):
    with pytest.raises(ConfigError, match=message):
        Pipeline.load(write_project(tmp_path, aws=aws))


@pytest.mark.parametrize("written", ["fit.py", "src/fit.py"])
def test_the_entry_point_counts_from_the_file_or_from_source_dir(tmp_path, written):
    file = write_project(tmp_path, training={"entry_point": written, "source_dir": "src"})
    (tmp_path / "src").mkdir()
    for namesake in ("fit.py", "src/fit.py"):
        (tmp_path / namesake).touch()
    assert Pipeline.load(file).training.entry_point == str(tmp_path / "src" / "fit.py")


def test_yaml_numbers_keep_their_spelling_where_aws_wants_text(tmp_path):
    (tmp_path / "train.py").touch()
    (tmp_path / "pipeline.yaml").write_text(
        "name: wine\n"
        "sweep: {objective: {metric: loss, goal: minimize}}\n"
        "training:\n"
        "  entry_point: train.py\n"
        "  framework: pytorch\n"
        "  framework_version: 2.10\n"
        "  environment: {THREADS: 4, RELEASE: 1.10, DEBUG: true}\n"
        "  tags: {centre: 007}\n"
    )
    training = Pipeline.load(tmp_path / "pipeline.yaml").training
    assert training.framework_version == "2.10"
    assert training.environment == {"THREADS": "4", "RELEASE": "1.10", "DEBUG": "true"}
    assert training.tags == {"centre": "007"}


def test_a_version_may_leave_out_awss_build_number(tmp_path):
    file = write_project(tmp_path, training={"framework_version": 1.2})
    assert Pipeline.load(file).training.framework_version == "1.2-1"


def test_an_interpreters_path_counts_from_the_file_and_a_name_stays(tmp_path):
    file = write_project(tmp_path, local={"python": "env/bin/python"})
    assert Pipeline.load(file).local.python == str(tmp_path / "env/bin/python")
    assert Pipeline.load(file, ["local.python=python3"]).local.python == "python3"
