"""`sweepyard demo` and `sweepyard init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sweepyard.cli import common
from sweepyard.home import home
from sweepyard.starter import FILES, demo_pipeline, init_project


def demo(
    overrides: common.Overrides = None, run_id: common.RunId = None, as_json: common.Json = False
) -> None:
    """Tune a real model on this machine, start to finish.

    Needs no AWS account and no Docker, and writes only under SWEEPYARD_HOME.
    """
    from sweepyard.cli.runner import run_and_show

    pipeline = common.load(demo_pipeline(home() / "demo"), overrides)
    run_and_show("retrain", pipeline, "local", run_id, as_json)
    common.console(as_json).print("\nFor a copy of this project to edit: sweepyard init my-project")


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(),
    as_json: common.Json = False,
) -> None:
    """Write a small working project to start from.

    Never overwrites a file.
    """
    pipeline = init_project(folder)
    if as_json:
        files = [str(folder.absolute() / name) for name in FILES]
        common.print_json({"pipeline": str(pipeline.absolute()), "files": files})
        return
    out = common.console()
    for name in FILES:
        out.print(f"Wrote {common.plain(folder / name)}")
    common.heading(out, "Next")
    for command in ("plan", "run"):
        out.print(f"sweepyard {command} {common.plain(shlex.quote(str(pipeline)))}")


def register(app: typer.Typer) -> None:
    app.command()(demo)
    app.command()(init)
