"""Which files of a folder are code, and so travel with a script."""

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sweepyard.data.files import check_file, size_text, some
from sweepyard.data.ignore import Ignores
from sweepyard.data.sources import declared_sources
from sweepyard.data.walk import Found, found_at, is_litter, matches, unreadable
from sweepyard.errors import ConfigError
from sweepyard.home import home
from sweepyard.spec.pipeline import Pipeline

MAX_BUNDLE_BYTES = 500 * 10**6
MAX_BUNDLE_FILES = 20_000

_NOT_CODE = re.compile(
    r"\.venv.*|venv|node_modules|.*\.egg-info|\.(mypy|pytest|ruff)_cache|\.cache|\.hypothesis"
    r"|\.tox|\.nox|\.idea|\.vscode|\.aws|\.ssh|\.sweepyard|\.prefect|\.coverage"
    r"|.*\.(pyc|pyo|env|log)|nohup\.out|.*~|\.#.*"
)
#: A folder that holds one of these is a virtual environment or a cache, whatever its name.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_CODE = re.compile(r".*\.(py|pyx|so|sh)|(.*/)?(requirements.*\.txt|pyproject\.toml|setup\.cfg)")
#: How the JSON, the CSV and the page that Sweepyard writes begin.
_OUR_OUTPUT = re.compile(
    rb'\[?\s*\{\s*"run_id": .*"status": |\{\s*"error": .*"exit_status": '
    rb'|\{\s*"target": .*"TrainingJobName": "sweepyard-'
    rb'|\{\s*"passed": \w+,\s*"channels": |\{\s*"channels": .*"size_bytes": .*"in_place": '
    rb'|\[\s*\{\s*"group": .*"version": '
    rb'|\s*<!doctype html>.*name="generator" content="Sweepyard'
    rb"|(\xef\xbb\xbf)?number,[^\n]*job_name",
    re.DOTALL | re.IGNORECASE,
)
_OUTPUT_SUFFIXES = (".json", ".txt", ".out", ".err", ".csv", ".html")


@dataclass
class Bundle:
    files: list[Found] = field(default_factory=list)  # in order of name
    warnings: list[str] = field(default_factory=list)


def is_code(name: str) -> bool:
    """Whether a file can change what a script does merely by being there."""
    return _CODE.fullmatch(name) is not None


def collect(folder: Path, pipeline: Pipeline) -> Bundle:
    """Links are followed, so a job gets the content and never a link."""
    if not folder.is_dir():
        raise ConfigError(f"The code folder {folder} does not exist; correct training.source_dir.")
    if folder.resolve() == home().resolve():
        raise ConfigError(f"SWEEPYARD_HOME is the code folder {folder}; set it to another folder.")
    walker = _Walker(folder, pipeline)
    bundle = Bundle(warnings=walker.warnings)
    size = 0
    try:
        for file in walker.walk(folder, Ignores.above(folder), (folder.resolve(),)):
            check_file(str(folder), file.name, file.size, 1)
            bundle.files.append(file)
            size += file.size
            if size > MAX_BUNDLE_BYTES or len(bundle.files) > MAX_BUNDLE_FILES:
                raise _too_big(folder, bundle.files)
        # A script is bundled even if a rule names it or its folder.
        names = {file.path for file in bundle.files}
        for script in map(Path, filter(None, entry_points(pipeline).values())):
            if script.is_relative_to(folder) and script.is_file() and str(script) not in names:
                names.add(str(script))
                name = script.relative_to(folder).as_posix()
                bundle.files.append(found_at(name, str(script), script.stat()))
    except OSError as error:
        raise unreadable(error) from error
    bundle.files.sort()
    return bundle


def entry_points(pipeline: Pipeline) -> dict[str, str]:
    """The pipeline's scripts, by `training`, `evaluate` and `inference`."""
    sections = {
        "training": pipeline.training,
        "evaluate": pipeline.registry.evaluate,
        "inference": pipeline.registry.inference,
    }
    return {role: it.entry_point for role, it in sections.items() if it and it.entry_point}


def _too_big(folder: Path, files: list[Found]) -> ConfigError:
    many = len(files) > MAX_BUNDLE_FILES
    weights: Counter[str] = Counter()
    for file in files:
        weights[file.name.split("/")[0]] += 1 if many else file.size
    limit = f"{MAX_BUNDLE_FILES:,} files" if many else size_text(MAX_BUNDLE_BYTES)
    worst = some(
        f"{name} ({f'{weight:,} files' if many else size_text(weight)})"
        for name, weight in weights.most_common(3)
    )
    return ConfigError(
        f"The code in {folder} is over the limit of {limit}; the most is in {worst}. Name what "
        "is not code in .gitignore, make it a data channel, or narrow training.source_dir."
    )


class _Walker:
    def __init__(self, root: Path, pipeline: Pipeline) -> None:
        self.root = root
        self.real_root = root.resolve()
        self.warnings: list[str] = []
        self.private = {home().resolve()}
        if prefect_home := os.environ.get("PREFECT_HOME"):
            self.private.add(Path(prefect_home).expanduser().resolve())
        self.data = set(_data_paths(pipeline))
        self.scripts = [Path(script).resolve() for script in entry_points(pipeline).values()]
        self.streams = set(_standard_streams())

    def walk(self, folder: Path, ignores: Ignores, above: tuple[Path, ...]) -> Iterator[Found]:
        """`above` holds the real folders on the way here, this one last."""
        ignores = ignores.entering(folder)
        for path in sorted(folder.iterdir()):
            if _named_out(path.name) or ignores.names(path, path.is_dir()):
                continue
            name = path.relative_to(self.root).as_posix()
            linked = path.is_symlink()
            if linked and not path.exists():
                self.warnings.append(f"{path} is a link that leads nowhere, so jobs do not get it.")
                continue
            real = path.resolve() if linked else above[-1] / path.name
            if real in self.private or _named_out(real.name) or self._is_data(real):
                continue
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                if any(outer.is_relative_to(real) for outer in above):
                    self.warnings.append(f"{path} links to a folder above it, so it is left out.")
                    continue
                if any((path / mark).exists() for mark in _MARKS):
                    continue
                yield from self.walk(path, ignores, (*above, real))
            elif stat.S_ISREG(status.st_mode) and not self._is_ours(path, status):
                yield found_at(name, str(path), status)
            else:
                continue
            if linked and not real.is_relative_to(self.real_root):
                self.warnings.append(
                    f"{path} links to {real}, outside the code folder, and jobs get a copy of "
                    "it. Name the link in .gitignore if they should not."
                )

    def _is_data(self, real: Path) -> bool:
        for source in self.data.intersection((real, *real.parents)):
            if not any(script.is_relative_to(source) for script in self.scripts):
                return True
            # The scripts lie among the data, so only what is plainly code can be told from it.
            if real.is_file() and not is_code(real.name):
                return True
        return False

    def _is_ours(self, path: Path, status: os.stat_result) -> bool:
        """Pipeline files and saved output: people change both before they resume a run."""
        if (status.st_dev, status.st_ino) in self.streams:
            return True
        suffix = path.suffix.lower()
        if suffix not in (".yaml", ".yml", *_OUTPUT_SUFFIXES) or is_code(path.name):
            return False
        if not status.st_size:
            return suffix in _OUTPUT_SUFFIXES  # a shell has just made it, or a killed run left it
        with path.open("rb") as file:
            head = file.read(1 << 20 if suffix in (".yaml", ".yml") else 4096)
        return _is_pipeline(head) or _OUR_OUTPUT.match(head) is not None


def _named_out(name: str) -> bool:
    return is_litter(name) or _NOT_CODE.fullmatch(name) is not None


def _is_pipeline(text: bytes) -> bool:
    """Any pipeline file counts, so that staging and production variants can share a folder."""
    keys = (b"name", b"training", b"sweep", b"objective", b"metric", b"goal")
    return all(re.search(rb"""\b%s["']?\s*:""" % key, text) for key in keys)


def _data_paths(pipeline: Pipeline) -> Iterator[Path]:
    """Channels, held-out data and expectation suites."""
    for declared in declared_sources(pipeline):
        if isinstance(suite := declared.channel.expectations, str):
            yield Path(suite).resolve()
        if not declared.in_s3:
            with contextlib.suppress(ConfigError):  # a missing source is reported as data
                for _, path in matches(declared.channel.source):
                    yield Path(os.path.realpath(path))
                    # A source may be a folder of links to files that lie beside the code.
                    yield from _link_targets(path)


def _link_targets(path: str) -> Iterator[Path]:
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield Path(os.path.realpath(entry.path))
            elif entry.is_dir():
                yield from _link_targets(entry.path)


def _standard_streams() -> Iterator[tuple[int, int]]:
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            yield status.st_dev, status.st_ino
