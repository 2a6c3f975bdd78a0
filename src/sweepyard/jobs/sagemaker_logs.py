"""Training jobs' logs from CloudWatch: one query for all of a run's jobs."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sweepyard.aws import Aws
from sweepyard.errors import AwsError
from sweepyard.jobs.backend import LogLine
from sweepyard.jobs.sagemaker_timing import MAX_SKEW_S, Timing

LOG_GROUP = "/aws/sagemaker/TrainingJobs"
MAX_LINE = 256 * 1024

Event = Mapping[str, Any]


def whole_log(aws: Aws, name: str) -> Iterator[LogLine]:
    for events in _pages(aws, f"{name}/"):
        for event in events:
            yield from _lines(event)


@dataclass
class _Followed:
    #: Where its own query starts, while it has lines from before the shared query's start.
    behind: float | None
    #: For each stream, the last timestamp given and how many events with it were given.
    cursors: dict[str, tuple[int, int]] = field(default_factory=dict)


class CloudWatchFollower:
    """Reads a window of recent time, and drops what it has given before.

    CloudWatch filters by when a line was written, not by when it arrived, so each read goes back
    far enough to take in late lines. A stream's lines arrive in order, so one cursor for each
    stream tells old from new, however long the log.
    """

    def __init__(self, aws: Aws, prefix: str, timing: Timing) -> None:
        self._aws = aws
        self._prefix = prefix
        self._timing = timing
        self._jobs: dict[str, _Followed] = {}
        self._start = 0.0  # of the shared query, by the service's clock
        self._covers_from = 0.0  # it takes in all of a job created since, by our clock

    def read(self, jobs: Mapping[str, float]) -> Iterator[LogLine]:
        self._name(jobs)
        if not jobs:
            return
        for name, job in self._jobs.items():
            if job.behind is not None:
                for lines, start in self._query(f"{name}/", job.behind):
                    yield from lines
                    job.behind = start
                job.behind = None
        self._covers_from = self._aws.clock.now() - self._timing.log_window_s
        for lines, start in self._query(self._prefix, self._start):
            yield from lines
            self._start = start

    def _name(self, jobs: Mapping[str, float]) -> None:
        self._jobs = {name: job for name, job in self._jobs.items() if name in jobs}
        if jobs and not self._jobs:
            self._covers_from = min(jobs.values())
            self._start = self._timing.service_time(self._covers_from)
        for name, since in jobs.items():
            if name not in self._jobs:
                behind = self._timing.service_time(since) if since < self._covers_from else None
                self._jobs[name] = _Followed(behind)

    def _query(self, prefix: str, start: float) -> Iterator[tuple[Iterator[LogLine], float]]:
        """Each page's new lines, and where a later query may start once they are given."""
        began = self._aws.clock.now()
        # The end keeps a job that prints faster than we read from holding the caller for ever.
        span = {"startTime": max(0, int(start * 1000)), "endTime": int((began + MAX_SKEW_S) * 1000)}
        met: Counter[str] = Counter()
        for events in _pages(self._aws, prefix, **span):
            if events:
                self._observe(events)
                reached = min(events[-1]["timestamp"] / 1000 - 0.001, self._settled(began))
                yield self._new_lines(events, met), max(start, reached)
        yield iter(()), max(start, self._settled(began))

    def _settled(self, began: float) -> float:
        """Every line from before this time had arrived when the query began."""
        return self._timing.service_time(began) - self._timing.log_window_s

    def _observe(self, events: list[Event]) -> None:
        arrivals = [event.get("ingestionTime", event["timestamp"]) for event in events]
        self._timing.saw_time(max(arrivals) / 1000)
        delays = (at - event["timestamp"] for at, event in zip(arrivals, events, strict=True))
        self._timing.saw_log_delay(max(delays) / 1000)

    def _new_lines(self, events: list[Event], met: Counter[str]) -> Iterator[LogLine]:
        """`met` counts, for each stream, this query's events at the cursor's timestamp."""
        for event in events:
            stream, stamp = event["logStreamName"], event["timestamp"]
            job = self._jobs.get(stream.partition("/")[0])
            if job is None:
                continue
            last, given = job.cursors.get(stream, (-1, 0))
            if stamp < last:
                continue
            met[stream] = met[stream] + 1 if stamp == last else 1
            if stamp > last or met[stream] > given:
                job.cursors[stream] = (stamp, met[stream])
                yield from _lines(event)


def _pages(aws: Aws, prefix: str, **span: int) -> Iterator[list[Event]]:
    params: dict[str, Any] = {"logGroupName": LOG_GROUP, **span}
    if prefix:
        params["logStreamNamePrefix"] = prefix
    try:
        for page in aws.pages("logs", "filter_log_events", token="nextToken", **params):
            yield [e for e in page.get("events", ()) if e["logStreamName"].startswith(prefix)]
    except AwsError as error:
        if error.code != "ResourceNotFoundException":  # the account's first job makes the group
            raise


def _lines(event: Event) -> Iterator[LogLine]:
    stream = event["logStreamName"]  # <job>/algo-<n>-<unix time>
    job, _, rest = stream.partition("/")
    host = found[0] if (found := re.match(r"algo-\d+", rest)) else rest
    for line in event["message"].removesuffix("\n").split("\n"):
        for start in range(0, len(line) or 1, MAX_LINE):
            yield LogLine(job, host, stream, line[start : start + MAX_LINE])
