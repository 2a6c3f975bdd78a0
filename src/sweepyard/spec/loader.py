"""Reads a pipeline file, or refuses it with every problem at once."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sweepyard.spec.base import resolve
from sweepyard.spec.diagnosis import Diagnosis
from sweepyard.spec.overrides import Overrides, apply_overrides
from sweepyard.spec.parser import Parser, read_text
from sweepyard.spec.pipeline import Pipeline
from sweepyard.spec.tree import Key, Node, Place, Problem, clip, closest, refusal

_SOURCE_DIR = ("training", "source_dir")
_SCRIPTS = (
    ("training", "entry_point"),
    ("registry", "evaluate", "entry_point"),
    ("registry", "inference", "entry_point"),
)


class PipelineFile:
    """A pipeline, and where each of its keys was set."""

    def __init__(self, path: Path, overrides: Overrides = ()) -> None:
        parser = Parser(str(path))
        self._root = root = parser.parse(read_text(path))
        if not isinstance(root.value, dict):
            message = "expected the keys name, training and sweep; `sweepyard init` writes a file"
            raise refusal([Problem(root.place, (), message)])
        folder = path.absolute().parent
        problems = parser.problems + apply_overrides(root, overrides)
        problems += _missing_files(root, folder)
        diagnosis = Diagnosis(Pipeline, root, folder)
        if problems or diagnosis.result is None:
            raise refusal(problems + diagnosis.problems)
        self.pipeline = diagnosis.result

    def locate(self, message: str) -> str:
        """Put the file and line before each line of `message` that names a key."""
        sections = "|".join(Pipeline.model_fields)
        lines = []
        for line in message.split("\n"):
            named = re.search(rf"(?<![\w./-])(?:{sections})(?:\.[\w-]+)+", line)
            node = self._root.nearest(tuple(named[0].split("."))) if named else self._root
            lines.append(line if node is self._root else f"{node.place}: {line}")
        return "\n".join(lines)


def load_pipeline(path: Path, overrides: Overrides = ()) -> Pipeline:
    return PipelineFile(path, overrides).pipeline


def problems_of(values: Mapping[str, Any]) -> list[Problem]:
    """What is wrong with the arguments of a pipeline made in Python."""
    return Diagnosis(Pipeline, Node.of(values, Place("")), Path.cwd()).problems


def check_files(pipeline: Pipeline) -> None:
    """Raises `ConfigError` unless the scripts and suites exist."""
    if problems := list(_missing_files(Node.of(pipeline.model_dump(), Place("")), Path.cwd())):
        raise refusal(problems)


def _missing_files(root: Node, folder: Path) -> Iterator[Problem]:
    keys: list[Key] = [_SOURCE_DIR, *_SCRIPTS]
    channels = root.find(("data", "channels"))
    if channels and isinstance(channels.value, dict):
        keys += [("data", "channels", name, "expectations") for name in channels.value]
    for key in keys:
        node = root.find(key)
        if not node or not isinstance(node.value, str) or node.value.startswith("s3://"):
            continue
        path = resolve(node.value, folder)
        kind, exists = ("folder", os.path.isdir) if key == _SOURCE_DIR else ("file", os.path.isfile)
        if not exists(path):
            advice = _advice(node.value, path, root.find(_SOURCE_DIR), folder)
            yield Problem(node.place, key, f"there is no {kind} {clip(path, 300)}; {advice}")


def _advice(given: str, path: str, source_dir: Node | None, folder: Path) -> str:
    parent, name = os.path.split(path)
    # SageMaker's SDK takes the entry point from inside source_dir; people bring that habit.
    guesses = [os.path.join(str(source_dir.value), given)] if source_dir else []
    guesses.append(given.replace("\\", "/"))
    if os.path.isdir(parent) and os.access(parent, os.R_OK):
        similar = closest(name, set(os.listdir(parent)) - {name})
        guesses += [os.path.join(os.path.dirname(given), similar)] if similar else []
    for guess in guesses:
        if guess != given and os.path.exists(resolve(guess, folder)):
            return f"did you mean {guess}?"
    return f"correct the path, which counts from {folder}"
