"""How a run's record is stored: numbered entries, and a snapshot that saves reading them all.

An entry is written only if its number is free, so a controller that has lost the run to
another finds out at its next write, and a job is always written before it is submitted.
"""

import logging
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sweepyard.errors import ConfigError, RunBusy
from sweepyard.runs.paths import RUNS, RunPaths, check_run_id
from sweepyard.runs.record import Job, RunRecord, Trial
from sweepyard.runs.stored import UnreadableFormat, decode, encode
from sweepyard.store import Conflict, Store

SNAPSHOT_EVERY = 200


class Journal:
    """The writing end of one record. A change that could not be written goes with the next."""

    def __init__(self, paths: RunPaths, record: RunRecord, length: int = 0) -> None:
        self.paths = paths
        self.record = record
        self._length = self._snapshot_length = length
        self._writer = secrets.token_hex(8)
        self._trials: dict[str, Trial] = {}
        self._jobs: dict[str, Job] = {}
        self._header = False
        self._unconfirmed: bytes | None = None

    @classmethod
    def open(cls, paths: RunPaths) -> "Journal | None":
        """Read a record to its end. None if the run does not exist."""
        state: dict[str, Any] = {"work": {}, "jobs": {}}
        length = 0
        if snapshot := _read(paths, "record.json"):
            state, length = snapshot["record"], snapshot["entries"]
        while entry := _read(paths, _entry_name(length + 1)):
            state.update(entry["header"])
            state["work"].update({trial["key"]: trial for trial in entry["trials"]})
            state["jobs"].update({job["name"]: job for job in entry["jobs"]})
            length += 1
        return cls(paths, RunRecord.model_validate(state), length) if length else None

    def save(self, *items: Trial | Job, header: bool = False) -> None:
        """Add or update `items` in the record, and store them all or none."""
        for item in items:
            if isinstance(item, Trial):
                self.record.work[item.key] = self._trials[item.key] = item
            else:
                self.record.jobs[item.name] = self._jobs[item.name] = item
        self._header |= header
        self._confirm()
        if not (self._trials or self._jobs or self._header):
            return
        fields = (
            self.record.model_dump(mode="json", exclude={"work", "jobs"}) if self._header else {}
        )
        self._unconfirmed = encode(
            writer=self._writer,
            header=fields,
            trials=[trial.model_dump(mode="json") for trial in self._trials.values()],
            jobs=[job.model_dump(mode="json") for job in self._jobs.values()],
        )
        self._trials, self._jobs, self._header = {}, {}, False
        self._confirm()
        if self._length - self._snapshot_length >= SNAPSHOT_EVERY:
            self.snapshot()

    def snapshot(self) -> None:
        data = encode(entries=self._length, record=self.record.model_dump(mode="json"))
        self.paths.store.put(self.paths.key("record.json"), data)
        self._snapshot_length = self._length

    def _confirm(self) -> None:
        """An entry whose write was cut off may have landed, so the same bytes are sent again."""
        if self._unconfirmed is None:
            return
        key = self.paths.key(_entry_name(self._length + 1))
        try:
            self.paths.store.put_if(key, self._unconfirmed, None)
        except Conflict as error:
            if self.paths.store.get(key) != self._unconfirmed:
                raise RunBusy(
                    f"Another controller has taken over run {self.paths.run_id}, so this one ends. "
                    f"Follow it with `sweepyard show {self.paths.run_id}`."
                ) from error
        self._length += 1
        self._unconfirmed = None


def _entry_name(number: int) -> str:
    return f"journal/{number:08d}.json"


def _read(paths: RunPaths, leaf: str) -> dict[str, Any] | None:
    data = paths.store.get(paths.key(leaf))
    return None if data is None else decode(data, paths.uri(leaf))


def load_record(store: Store, run_id: str) -> RunRecord:
    journal = Journal.open(RunPaths(store, check_run_id(run_id)))
    if journal is None:
        raise ConfigError(
            f"There is no run {run_id} in {store.uri()}. `sweepyard runs` lists them; "
            "for a run on AWS add --target aws with --pipeline, --stack or --bucket."
        )
    return journal.record


def list_records(store: Store) -> list[RunRecord]:
    """Every run, oldest first. One that cannot be read is logged and left out."""

    def read(run_id: str) -> Journal | None:
        try:
            return Journal.open(RunPaths(store, run_id))
        except UnreadableFormat as error:
            logging.getLogger(__name__).warning("%s", error)
            return None

    with ThreadPoolExecutor(8) as pool:
        journals = list(pool.map(read, store.folders(RUNS)))
    return sorted((j.record for j in journals if j), key=lambda record: record.created_at)
