import functools

import pytest

from support.commands import invoke

SCRIPT = """\
import argparse, os, pathlib, sys, time
parser = argparse.ArgumentParser()
parser.add_argument("-x", type=int)
parser.add_argument("--wait_for")
args = parser.parse_args()
print(f"x is {args.x} \\x1b[2J[bold]", flush=True)
if args.x < 0:
    raise ValueError("x is negative")
if args.wait_for:
    pathlib.Path(args.wait_for + ".pid").write_text(str(os.getpid()))
    while not os.path.exists(args.wait_for):
        time.sleep(0.2)
print(f"loss={args.x / 3}")
pathlib.Path(os.environ["SM_MODEL_DIR"], "model.txt").write_text(str(args.x))
"""
PIPELINE = """\
name: tiny
data: {channels: {train: rows.csv}}
training: {entry_point: train.py, max_runtime_s: 600}
sweep:
  objective: {metric: loss, goal: minimize}
  space: {x: {choices: [2, 1, -1]}}
  search: grid
"""


@pytest.fixture
def pipeline(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT)
    (folder / "rows.csv").write_text("a,b\n1,2\n3,4\n")
    (folder / "pipeline.yaml").write_text(PIPELINE)
    return folder / "pipeline.yaml"


@pytest.fixture
def cli(capsys):
    return functools.partial(invoke, capsys)
