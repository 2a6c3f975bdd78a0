"""Options and output that the commands share. Importing it stays cheap."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.console import Console

if TYPE_CHECKING:
    from sweepyard.target import Target

File = Annotated[Path, typer.Argument(help="The pipeline file.", show_default=False)]
TargetOption = Annotated[Literal["local", "aws"], typer.Option("--target", help="Where to run.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key: sweep.max_trials=8."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
RunId = Annotated[
    str | None, typer.Option("--run-id", help="Names the run; the same id again resumes it.")
]

# For commands with no FILE.
FoundTarget = Annotated[
    Literal["local", "aws"] | None,
    typer.Option("--target", help="Default: local, or aws with --stack or --bucket."),
]
PipelineOption = Annotated[
    Path | None,
    typer.Option("--pipeline", envvar="SWEEPYARD_PIPELINE", help="Find AWS as this file does."),
]
Stack = Annotated[str | None, typer.Option(envvar="SWEEPYARD_STACK", help="A Sweepyard stack.")]
Bucket = Annotated[str | None, typer.Option(envvar="SWEEPYARD_BUCKET", help="The S3 bucket.")]
Region = Annotated[str | None, typer.Option(envvar="SWEEPYARD_REGION", help="The AWS region.")]


def console(as_json: bool = False) -> Console:
    """For people: stdout, or stderr under --json. Text is never read as markup."""
    return Console(stderr=as_json, markup=False, highlight=False, emoji=False)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def find_target(
    target: Literal["local", "aws"] | None,
    pipeline: Path | None,
    stack: str | None,
    bucket: str | None,
    region: str | None,
) -> "Target":
    from sweepyard.target import find_target

    return find_target(target, pipeline=pipeline, stack=stack, bucket=bucket, region=region)
