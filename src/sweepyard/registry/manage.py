"""What people do with registered versions."""

import uuid
from pathlib import Path

from sweepyard.errors import ConfigError
from sweepyard.registry import artifact
from sweepyard.registry.base import Registry, champion_of, group_name, open_registry
from sweepyard.registry.version import ModelVersion
from sweepyard.target import Target


def list_models(target: Target, group: str) -> list[ModelVersion]:
    """Oldest first. Here and below, `group` may also be the name of the pipeline."""
    return list(open_registry(target).newest_first(group_name(group)))[::-1]


def champion(target: Target, group: str) -> ModelVersion | None:
    """The highest Approved version."""
    return champion_of(open_registry(target), group_name(group))


def approve(target: Target, group: str, version: int) -> ModelVersion:
    """Approve a pending or rejected version. Harmless if it is approved already."""
    registry, group = open_registry(target), group_name(group)
    _find(registry, group, version)
    with registry.lock(group, owner=uuid.uuid4().hex):
        model = _find(registry, group, version)
        if model.approval == "Approved":
            return model
        return registry.set_approval(model, "Approved", f"Approved by hand. {_before(model)}")


def rollback(target: Target, group: str) -> ModelVersion:
    """Reject the champion and return it. The next highest Approved version takes over."""
    registry, group = open_registry(target), group_name(group)
    _find(registry, group, None)
    with registry.lock(group, owner=uuid.uuid4().hex):
        model = _find(registry, group, None)
        return registry.set_approval(model, "Rejected", f"Rolled back. {_before(model)}")


def download(
    target: Target, group: str, version: int | None = None, output: str | Path = "."
) -> tuple[ModelVersion, Path]:
    """Copy a version's archive, by default the champion's, to a new file or into a folder."""
    model = _find(open_registry(target), group_name(group), version)
    path = Path(output).expanduser().absolute()
    if path.is_dir() or not path.name.endswith((".gz", ".tgz")):
        path /= f"{model.group}-{model.version}.tar.gz"
    if path.exists():
        raise ConfigError(f"{path} exists already. Remove it, or choose another place.")
    if not model.artifact_uri:
        raise ConfigError(f"Version {model.version} of {model.group} has no model archive.")
    try:
        artifact.fetch(target, model.artifact_uri, path)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Choose another place."
        ) from error
    return model, path


def _find(registry: Registry, group: str, version: int | None) -> ModelVersion:
    """That version, or for None the champion."""
    if version is None:
        model = champion_of(registry, group)
    else:
        model = registry.get(group, version) if 0 < version < 10**9 else None
    if model:
        return model
    newest = next(registry.newest_first(group), None)
    if newest is None:
        raise ConfigError(f"The group {group} has no versions. Check its name and the target.")
    what = "approved version" if version is None else f"version {version}"
    raise ConfigError(
        f"The group {group} has no {what}; its newest is version {newest.version}. "
        f"`sweepyard models {group}` lists them."
    )


def _before(model: ModelVersion) -> str:
    """The gate's own reason, without those of earlier changes by hand."""
    return "Before: " + model.reason.rpartition("Before: ")[2] if model.reason else ""
