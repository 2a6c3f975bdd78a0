"""What must stay the same for a run to be resumed, or for a scheduled one to be skipped."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweepyard.data.code import code_versions
from sweepyard.errors import ConfigError
from sweepyard.runs.paths import digest
from sweepyard.runs.record import RunRecord
from sweepyard.spec.pipeline import Pipeline

if TYPE_CHECKING:
    from sweepyard.data.sources import Sources

#: With another value, earlier trials could not be compared with later ones.
_TRAINING_KEYS = (
    "algorithm",
    "distribution",
    "framework",
    "framework_version",
    "hyperparameters",
    "image_uri",
    "instance_count",
)
#: These differ between machines; versions stand for their content.
_PATHS = {
    "data": {"channels": {"__all__": {"source"}}},
    "training": {"entry_point", "source_dir"},
    "registry": {"evaluate": True, "inference": {"entry_point"}},
}


def _digest(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True, default=str), 16)


def identity_of(pipeline: Pipeline, sources: "Sources") -> dict[str, str]:
    """Digests, by the words that a refusal uses for them."""
    sweep = pipeline.sweep.model_dump(mode="json", exclude_defaults=True)
    training = pipeline.training.model_dump(mode="json", exclude_defaults=True)
    parts: dict[str, Any] = {
        "name": pipeline.name,
        "sweep.reuse_instances": pipeline.sweep.packed,
        **{f"sweep.{key}": sweep.get(key) for key in ("objective", "space", "search")},
        **{f"training.{key}": training.get(key) for key in _TRAINING_KEYS},
        **{f"the {name} code": version for name, version in code_versions(pipeline).items()},
        **{f"the data of channel {n}": source.version for n, source in sources.channels.items()},
    }
    if script := pipeline.training.entry_point:
        parts["training.entry_point"] = Path(script).name
    if sources.held_out:
        parts["the held-out data"] = sources.held_out.version
    return {name: _digest(value) for name, value in parts.items()}


def refuse_changes(record: RunRecord, identity: dict[str, str]) -> None:
    names = sorted(record.identity.keys() | identity.keys())
    if changed := [name for name in names if record.identity.get(name) != identity.get(name)]:
        live = any(job.live for job in record.jobs.values())
        raise ConfigError(
            f"Run {record.run_id} cannot be resumed, because {', '.join(changed)} changed since "
            "it began. Undo the change, or start a new run with another --run-id."
            + (f" Its jobs are still live; `sweepyard stop {record.run_id}` ends them." * live)
        )


def fingerprint(pipeline: Pipeline, identity: dict[str, str]) -> str:
    """Changes with the data, the code or any setting that bears on the model."""
    exclude: Any = {**_PATHS, "schedule": True, "local": True}
    settings = pipeline.model_dump(mode="json", exclude=exclude, exclude_defaults=True)
    for name, channel in pipeline.data.channels.items():
        if isinstance(channel.expectations, str) and Path(channel.expectations).is_file():
            suite = Path(channel.expectations).read_bytes().hex()
            settings["data"]["channels"][name]["expectations"] = suite
    return _digest([identity, settings])


def recorded(pipeline: Pipeline) -> dict[str, Any]:
    """The pipeline as the record keeps it. Variables may hold secrets, so only names stay."""
    document = pipeline.model_dump(mode="json")
    document["training"]["environment"] = dict.fromkeys(pipeline.training.environment, "***")
    return document
