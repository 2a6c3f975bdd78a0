"""The stand-in's own table of instance types. Prices are third-party copies."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Instance:
    vcpus: int
    memory_gib: float
    gpus: int
    nvme_gb: int
    usd_per_hour: float | None


with (Path(__file__).parent / "instances.csv").open(encoding="utf-8") as _table:
    INSTANCES = {
        row["instance_type"]: Instance(
            int(row["vcpu"]),
            float(row["memory_gib"]),
            int(row["gpus"]),
            int(row["nvme_gb"]),
            float(row["usd_per_hour"]) if row["usd_per_hour"] else None,
        )
        for row in csv.DictReader(_table)
    }


def instance(instance_type: str) -> Instance:
    """The table's entry. A type that is not in it gets a small machine with no price."""
    if instance_type in INSTANCES:
        return INSTANCES[instance_type]
    accelerated = bool(re.match(r"ml\.[gp]\d", instance_type))
    nvme = bool(re.match(r"ml\.(g[4-9]|p3dn|p[4-9]|trn|r5d)", instance_type))
    return Instance(4, 16, int(accelerated), 250 * nvme, None)
