"""`sweepyard run`."""

import typer

from sweepyard.cli import common


def run(
    file: common.File,
    target: common.TargetOption = "local",
    overrides: common.Overrides = None,
    run_id: common.RunId = None,
    as_json: common.Json = False,
) -> None:
    """Validate, stage, sweep, analyze and register.

    Ctrl-C stops the run's jobs. The same --run-id again resumes it.
    """
    pipeline = common.load(file, overrides)
    from sweepyard.cli.runner import run_and_show

    run_and_show("retrain", pipeline, target, run_id, as_json)


def register(app: typer.Typer) -> None:
    app.command()(run)
