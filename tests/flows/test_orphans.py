"""The two ways in which Prefect stops the jobs of a flow that was killed."""

import pytest

from support.flows import Project, background
from support.prefect_server import wait_for
from sweepyard import flows, tasks

pytestmark = pytest.mark.slow


@pytest.fixture
def orphans(tmp_path, prefect_api, request):
    """A project with a live job and no controller, and its flow run."""
    from prefect import get_client

    project = Project(tmp_path, request.node.name[:40].replace("_", "-"), choices=[1])
    project.close_gate()
    try:
        run = ["sweepyard", "run", project.file, "--run-id", project.name]
        with background(tmp_path / "log", *run) as process, get_client(sync_client=True) as client:
            project.wait_for_starts(1)
            flow_run = prefect_api.named(project.name)
            wait_for(lambda: "progress" in prefect_api.artifacts(flow_run))
            process.kill()
            process.wait()
            yield project, client.read_flow_run(flow_run)
    finally:
        project.open_gate()


def test_the_hook_stops_them_unless_the_run_was_retried(orphans, prefect_api):
    project, flow_run = orphans
    prefect_api.set_state(flow_run.id, "CRASHED")
    for retrying in ("SCHEDULED", "RUNNING"):
        prefect_api.set_state(flow_run.id, retrying, force=True)
        tasks.stop_jobs(flows.retrain, flow_run, None)
        assert project.alive()
    second_attempt = flow_run.model_copy(update={"run_count": 2})
    tasks.stop_jobs(flows.retrain, second_attempt, None)
    assert not project.alive()


def test_the_reaper_stops_them_once_they_have_been_silent(orphans):
    project, _ = orphans
    assert flows.reap() == []
    assert [run.run_id for run in flows.reap(silent_s=0, dry_run=True)] == [project.name]
    assert project.alive()
    flows.reap(silent_s=0)
    assert not project.alive()
