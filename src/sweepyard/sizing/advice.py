"""Which instance types would fit a load, and which of them to use."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sweepyard.catalog import Catalog, Instance
from sweepyard.sizing.bottlenecks import FULL, holds_several_gpus
from sweepyard.sizing.load import JobLoad, Memory, exhausted_memory, hosts_of, peak
from sweepyard.sizing.results import FindingKind

HEADROOM = 1.25
#: The least spare memory, for the system beside a small script.
SPARE_MEMORY_GIB = 1.0
DISK_HEADROOM = 1.5
VOLUME_STEP_GIB = 5
#: A smaller saving is not worth a change, and is within the estimates' error.
WORTH_CHANGING = 0.1

#: Families to move to. Left out: old and burstable ones, Trainium, and GPUs that need a newer
#: CUDA than many images carry.
_ADVISABLE = frozenset(
    {"c5", "c6i", "c7i", "c8i", "m5", "m6i", "m7i", "m8i", "r5", "r6i", "r7i", "r8i"}
    | {"g4dn", "g5", "g6", "g6e", "p4d", "p4de", "p5"}
)
#: GPUs by rough class, slowest first. An hour on a lower class is cheaper, but a job may not be.
_GPU_CLASS = {"K80": 0, "T4": 1, "L4": 2, "V100": 3, "A10G": 3, "L40S": 4, "A100": 4}
_TOP_CLASS = 5


@dataclass(frozen=True)
class Need:
    """What one host must have, headroom included."""

    vcpus: float
    memory_gib: float
    disk_gib: float = 0.0
    gpus: int = 0
    gpu_memory_gib: float = 0.0  # of each GPU
    gpu_class: int = 0

    def met_by(self, instance: Instance) -> bool:
        return (
            instance.vcpus >= self.vcpus
            and instance.memory_gib >= self.memory_gib
            and (not instance.nvme_gb or instance.disk_gib(0) >= self.disk_gib)
            and (instance.gpus >= self.gpus if self.gpus else not instance.gpus)
            and instance.gpu_memory_gib >= self.gpu_memory_gib
            and _gpu_class(instance) >= self.gpu_class
        )


def need_of(
    jobs: Sequence[JobLoad],
    current: Instance,
    found: Collection[FindingKind],
    disk_gib: float | None,
) -> Need:
    """The hungriest job's needs. What `current` has in comfort is never asked to grow."""
    hosts = hosts_of(jobs)
    one_will_do = "one_gpu_of_several" in found and not holds_several_gpus(hosts, current)
    gpus = 0 if "idle_gpu" in found else 1 if one_will_do else current.gpus

    vcpus = min((peak(hosts, "vcpus") or 0.0) * HEADROOM, current.vcpus)
    if "gpu_starved_by_cpu" in found:
        vcpus = 2 * current.vcpus
    elif "gpu_starved_by_input" in found:  # the cure is more loaders, which need their share
        vcpus = max(vcpus, current.vcpus * gpus / current.gpus)

    used = peak(hosts, "memory_gib") or 0.0
    memory = max(used * HEADROOM, used + SPARE_MEMORY_GIB)
    if "out_of_memory" in found:
        memory = max(memory, current.memory_gib * HEADROOM)
        vcpus = max(vcpus, current.vcpus)  # it may have died before the real work began
    elif used < FULL * current.memory_gib:
        memory = min(memory, current.memory_gib)

    # Only the sum over GPUs is known, so one of them may have held all of it.
    held = peak(hosts, "gpu_memory_gib") or current.gpu_memory_gib
    gpu_memory = min(held * HEADROOM, current.gpu_memory_gib)
    if "out_of_gpu_memory" in found:
        gpus, gpu_memory = max(gpus, 1), current.gpu_memory_gib * HEADROOM
    # Unmeasured, the disk may have been full.
    disk = current.disk_gib(jobs[0].volume_gib) if disk_gib is None else disk_gib * HEADROOM
    if current.nvme_gb and "disk_near_limit" not in found:
        disk = min(disk, current.disk_gib(0))
    return Need(
        vcpus=vcpus,
        memory_gib=memory,
        disk_gib=disk,
        gpus=gpus,
        gpu_memory_gib=gpu_memory if gpus else 0.0,
        gpu_class=_gpu_class(current) if gpus else 0,
    )


def fitting(catalog: Catalog, need: Need, current: Instance) -> list[Instance]:
    """The types on sale that meet `need`, cheapest first."""
    priced = [
        (price.usd_per_hour, instance.type, instance)
        for instance in catalog.instances()
        if (instance.family in _ADVISABLE or instance.family == current.family)
        and _on_sale(catalog, instance)
        and need.met_by(instance)
        and (price := catalog.price(instance.type))
    ]
    return [instance for _, _, instance in sorted(priced)]


def choose(catalog: Catalog, need: Need, current: Instance) -> Instance | None:
    """The type to use next: `current` unless it is unfit or clearly dearer. None if none fits."""
    options = fitting(catalog, need, current)
    if 0 < need.gpus < current.gpus and not any(each.gpus < current.gpus for each in options):
        # One slower GPU is still a better buy than several idle fast ones.
        options = fitting(catalog, replace(need, gpu_class=need.gpu_class - 1), current)
    best = next(iter(options), None)
    # A GPU that sits idle does not make a type unfit, only dear.
    fits = replace(need, gpus=need.gpus or current.gpus).met_by(current)
    if not fits or not _on_sale(catalog, current):
        return best
    if best is None:
        return current
    share = cheaper_by(catalog, current, best)
    if share is None:
        smaller = best.gpus < current.gpus or best.vcpus < current.vcpus
        return best if smaller or current.family not in _ADVISABLE else current
    return best if share >= WORTH_CHANGING else current


def alternatives(catalog: Catalog, need: Need, current: Instance, chosen: Instance) -> list[str]:
    """The cheapest fit of up to two other families, where it undercuts the current type."""
    by_family: dict[str, str] = {}
    for option in fitting(catalog, replace(need, gpu_class=0), current):
        if (
            option.family != chosen.family
            and (cheaper_by(catalog, current, option) or 0.0) > 0
            and chosen.gpus >= option.gpus
        ):
            by_family.setdefault(option.family, option.type)
    return list(by_family.values())[:2]


def cheaper_by(catalog: Catalog, current: Instance, other: Instance) -> float | None:
    """The share of the hourly price that `other` saves; None unless both prices are known."""
    old, new = catalog.price(current.type), catalog.price(other.type)
    return 1 - new.usd_per_hour / old.usd_per_hour if old and new else None


def volume_for(disk_gib: float) -> int:
    return max(1, math.ceil(disk_gib * DISK_HEADROOM / VOLUME_STEP_GIB)) * VOLUME_STEP_GIB


def volume_on(instance_type: str, volume_gib: int) -> int:
    """The volume to ask for there: a type with a fixed disk cannot give a larger one."""
    instance = Catalog({}).instance(instance_type)
    return min(volume_gib, instance.nvme_gb) if instance and instance.nvme_gb else volume_gib


def roomier_type(catalog: Catalog, instance_type: str, memory: Memory = "host") -> str | None:
    """The cheapest type with clearly more of that memory and no less of anything else."""
    current = catalog.instance(instance_type)
    if current is None or has_own_accelerator(current) or (memory == "gpu" and not current.gpus):
        return None
    need = Need(
        vcpus=current.vcpus,
        memory_gib=current.memory_gib * (HEADROOM if memory == "host" else 1),
        gpus=current.gpus,
        gpu_memory_gib=current.gpu_memory_gib * (HEADROOM if memory == "gpu" else 1),
        gpu_class=_gpu_class(current),
    )
    return next((instance.type for instance in fitting(catalog, need, current)), None)


def out_of_memory_hint(
    catalog: Catalog, instance_type: str, cause: str | None, reason: str
) -> str | None:
    """What to add to a failed trial's reason if it ran out of memory."""
    memory = exhausted_memory(cause, reason)
    if memory is None:
        return None
    what = f"It ran out of {'GPU ' if memory == 'gpu' else ''}memory."
    if roomier := roomier_type(catalog, instance_type, memory):
        return f"{what} The next type with more is {roomier}: set training.instance_type."
    return f"{what} No type with a known price has more, so use less at once."


def has_own_accelerator(instance: Instance) -> bool:
    """Trainium's load is not among a job's metrics."""
    return instance.family.startswith("trn")


def _on_sale(catalog: Catalog, instance: Instance) -> bool:
    return not instance.retired and catalog.offered(instance.type)


def _gpu_class(instance: Instance) -> int:
    return _GPU_CLASS.get(instance.gpu_model, _TOP_CLASS) if instance.gpus else 0
