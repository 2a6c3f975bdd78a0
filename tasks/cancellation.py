"""Cancel in the Prefect UI stops the jobs, whoever started the flow.

Under `serve` or a worker, Prefect signals the flow, kills it 30 seconds later, and then runs
`stop_jobs` in another process. A flow started from a terminal gets no signal, so every run also
watches its own state.
"""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun

from sweepyard.errors import SweepyardError
from sweepyard.search.stopping import request_stop, stop_run
from sweepyard.target import Target, find_target
from sweepyard.tasks.courier import Api, Courier

WATCH_S = 3.0
#: One label for each run of a flow run tells the hook where that run's record is.
LABEL = "sweepyard.v1.run/"


def watch(courier: Courier, lineage: Sequence[FlowRun], target: Target, run_id: str) -> None:
    """Stop the run if any of `lineage`, a flow run and its ancestors, is cancelled."""
    place = {"bucket": target.settings.bucket, "region": target.site.region}
    labels = {LABEL + run_id: json.dumps(place if target.name == "aws" else {})}

    def label(api: Api) -> None:
        for flow_run in lineage:
            api.call("PATCH", f"/flow_runs/{flow_run.id}/labels", labels)

    courier.send("labels", label)
    cancelled = {
        "id": {"any_": [str(flow_run.id) for flow_run in lineage]},
        "state": {"type": {"any_": ["CANCELLING", "CANCELLED"]}},
    }
    due = time.monotonic() + WATCH_S

    def look(api: Api) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + WATCH_S
            if api.call("POST", "/flow_runs/count", {"flow_runs": cancelled}):
                with suppress(SweepyardError):  # not open yet, or AWS is away: the next look tries
                    request_stop(target, run_id)

    courier.repeat(look)


def stop_jobs(flow: Any, flow_run: FlowRun, state: Any) -> None:
    """An `on_cancellation` hook: records the intent to stop, and waits until the jobs have."""
    with get_client(sync_client=True) as client:
        now = client.read_flow_run(flow_run.id)
    ended = now.state and (now.state.is_cancelling() or now.state.is_final())
    # A `serve` that is shutting down runs this while the flow run still says Running.
    same_attempt = now.state and now.state.is_running() and now.run_count == flow_run.run_count
    if not (ended or same_attempt):
        return  # it has been retried since, and the jobs are that attempt's
    for label, value in now.labels.items():
        if label.startswith(LABEL):
            place = json.loads(str(value))
            bucket, region = place.get("bucket"), place.get("region")
            target = find_target("aws" if bucket else "local", bucket=bucket, region=region)
            stop_run(target, label.removeprefix(LABEL))
