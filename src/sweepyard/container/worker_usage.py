"""One trial's load, in a bounded number of points."""

from __future__ import annotations

import time
from typing import Any

from . import gpus, processes

MAX_POINTS = 32
FIRST_PERIOD_S = 0.25
MAX_SAMPLE_S = 5.0
#: The other series keep their mean over a period.
_PEAKS = ("memory_gib", "disk_gib", "gpu_memory_gib")


class Usage:
    """The period doubles whenever the points run out. `document` is replaced, never changed."""

    def __init__(self, pid: int, folder: str, gpu_ids: list[str]) -> None:
        self._pid = pid
        self._folder = folder
        self._gpu_ids = gpu_ids
        self._period_s = FIRST_PERIOD_S
        self._sampled_at = self._period_began = time.monotonic()
        self._cpu_s = 0.0
        self._samples: list[dict[str, float]] = []
        self._points: list[dict[str, float]] = []
        self.document: dict[str, Any] = {"period_s": FIRST_PERIOD_S}
        #: As last seen. A process that has left the trial's group is found only here.
        self.tree: list[processes.Process] = []

    def sample_if_due(self) -> None:
        now = time.monotonic()
        if now - self._sampled_at < min(self._period_s, MAX_SAMPLE_S):
            return
        tree = processes.tree(self._pid)
        if not tree or tree[0].zombie:
            return
        self.tree, cpu_s = tree, processes.cpu_seconds(tree)
        sample = {
            "vcpus": max(0.0, cpu_s - self._cpu_s) / (now - self._sampled_at),
            "memory_gib": processes.memory_gib(tree),
            "disk_gib": processes.disk_gib(self._folder),
        }
        visible = gpus.visible_gpus() if self._gpu_ids else []
        ours = [gpu for gpu in visible if {gpu.id, gpu.uuid} & set(self._gpu_ids)]
        if self._gpu_ids and visible:
            load = gpus.load_of([process.pid for process in tree], ours)
            sample["gpus"], sample["gpu_memory_gib"] = load
        self._cpu_s, self._sampled_at = cpu_s, now
        self._samples.append(sample)
        if now - self._period_began >= self._period_s:
            self._points.append(_merged(self._samples))
            self._samples, self._period_began = [], now
        if len(self._points) == MAX_POINTS:
            self._points = [_merged(self._points[at : at + 2]) for at in range(0, MAX_POINTS, 2)]
            self._period_s *= 2
        points = self._points + ([_merged(self._samples)] if self._samples else [])
        series = {name: [round(point.get(name, 0.0), 4) for point in points] for name in sample}
        self.document = {"period_s": self._period_s, **series}


def _merged(samples: list[dict[str, float]]) -> dict[str, float]:
    columns = {name: [sample.get(name, 0.0) for sample in samples] for name in samples[-1]}
    return {
        name: max(values) if name in _PEAKS else sum(values) / len(values)
        for name, values in columns.items()
    }
