"""A shared server on PostgreSQL, and a teammate's worker in an empty folder."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.flows import Project, background, command
from support.prefect_server import PrefectApi, PrefectServer, wait_for
from support.programs import postgresql

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def team_server(tmp_path_factory):
    with postgresql() as database:
        server = PrefectServer(
            tmp_path_factory.mktemp("team"), PREFECT_SERVER_DATABASE_CONNECTION_URL=database
        )
        yield server.start()
        server.stop()
    assert not (server.folder / "prefect.db").exists()


@pytest.fixture
def api(team_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", team_server.url)
    return PrefectApi(team_server.url)


def worker(tmp_path, pool):
    (tmp_path / "empty").mkdir()
    environment = os.environ | {
        "SWEEPYARD_HOME": str(tmp_path / "teammate"),
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }
    start = ["prefect", "worker", "start", "--pool", pool, "--type", "process"]
    return background(tmp_path / "worker.log", *start, cwd=tmp_path / "empty", env=environment)


def runs_of(api, deployment, *states):
    match = {"deployments": {"id": {"any_": [api.deployment(deployment)["id"]]}}}
    runs = api.call("POST", "/flow_runs/filter", match | {"sort": "EXPECTED_START_TIME_ASC"})
    return [run for run in runs if not states or run["state_type"] in states]


def test_a_schedule_retrains_a_deployed_pipeline_and_then_skips_it(tmp_path, api, start_aws):
    aws = start_aws()
    aws.objects.put(f"s3://{aws.bucket}/data/rows.csv", b"a,b\n1,2\n3,4\n")
    channel = {"source": f"s3://{aws.bucket}/data/", "expectations": "suite.json"}
    project = Project(
        tmp_path,
        "weekly",
        choices=[0, 1],
        data={"channels": {"train": channel}},
        schedule={"cron": "* * * * *", "timezone": "Europe/Berlin"},
        aws={"bucket": aws.bucket, "role_arn": aws.role_arn, "region": aws.region},
    )
    check = {"type": "expect_column_to_exist", "kwargs": {"column": "a"}}
    (project.folder / "suite.json").write_text(json.dumps({"name": "s", "expectations": [check]}))

    done = command("sweepyard", "deploy", project.file, "--target=aws", "--pool=team", "--json")
    assert done.returncode == 0, done.stderr
    names = json.loads(done.stdout)["deployments"]
    assert names == ["retrain/weekly", "sweep/weekly", "bakeoff/weekly", f"reap/aws-{aws.bucket}"]
    definitions = json.dumps([api.deployment(name) for name in names])
    assert str(tmp_path) not in definitions  # the script's place, and a value of `environment`
    shutil.rmtree(project.folder)

    with worker(tmp_path, "team"):
        ended = ("COMPLETED", "FAILED", "CRASHED")
        wait_for(lambda: len(runs_of(api, "retrain/weekly", *ended)) >= 2, timeout_s=600)
        api.call("POST", f"/deployments/{api.deployment('retrain/weekly')['id']}/pause_deployment")
        wait_for(lambda: not runs_of(api, "retrain/weekly", "PENDING", "RUNNING"))
        assert api.ended(api.start(names[-1]))["type"] == "COMPLETED"

    runs = {run["id"]: run for run in runs_of(api, "retrain/weekly", *ended)}
    [trained] = [key for key, run in runs.items() if run["state_name"] != "Skipped"]
    assert runs[trained]["state_name"] == "Completed"
    assert "weekly version 1" in api.artifacts(trained)["summary"]
    assert "| train | passed | 1 | 2 | 1 of 1 |" in api.artifacts(trained)["validation"]
    assert len(aws.ledger.jobs()) == 2


def test_the_shared_definitions_deploy_with_plain_prefect(tmp_path, api):
    with worker(tmp_path, "sweepyard"):
        wait_for(lambda: api.send("GET", "/work_pools/sweepyard").is_success)
        definitions = ROOT / "deployments" / "prefect.yaml"
        deploy = ["--no-prompt", "deploy", "--all", "--prefect-file", definitions]
        done = command("prefect", *deploy, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr

        staging, production = (f"retrain/digits-{name}" for name in ("staging", "production"))
        assert api.deployment(production)["parameters"]["settings"]["max_trials"] == 32
        assert all(
            api.deployment(name)["schedules"] for name in (staging, production, "reap/local")
        )
        assert api.deployment(production)["schedules"][0]["schedule"]["cron"] == "0 3 * * 1"
        assert str(ROOT) not in json.dumps(api.call("POST", "/deployments/filter", {}))
        flow_run = api.start(staging, settings={"max_trials": 1})
        assert api.ended(flow_run)["type"] == "COMPLETED"
        assert "version 1 is Approved" in api.artifacts(flow_run)["summary"]

    arrived = ["sweepyard.data.arrived", "--resource-id", "sweepyard.pipeline.digits-production"]
    assert command("prefect", "event", "emit", *arrived).returncode == 0
    wait_for(
        lambda: [r for r in runs_of(api, production) if r["created_by"]["type"] == "AUTOMATION"]
    )
