"""What is kept of a trial's log as it streams by: its curve, and how it ended. Always small."""

import math
import re
from collections import deque

from sweepyard.jobs.backend import LogLine
from sweepyard.search.metrics import MetricParser

Point = tuple[float, float | None]

MAX_POINTS = 256
EXACT_POINTS = 64
TAIL_LINES = 12
LINE_CHARS = 400
#: A dump that never ends was not the toolkit's.
MAX_DUMP_LINES = 2000

#: mpirun gathers every rank's output on one host: `[1,0]<stdout>:`, `[1,mpirank:0,algo-1]<stdout>:`
_MPI_TAG = re.compile(r"\[\d+,(?:mpirank:)?(\d+)[^\]]*\]<std(?:out|err)>: ?")
_TORCH_TAG = re.compile(r"\[rank\d+\]: ?")
#: A launcher's own traceback says only that the script failed.
_LAUNCHER = re.compile(r"sagemaker_(?:training|containers)/|torch/distributed/(?:run|launcher)")


class Curve:
    """Values by step. A long one is thinned, but keeps its start and its last value."""

    def __init__(self, earlier: list[Point]) -> None:
        self.points = list(earlier)
        self._stride = 1
        self._since_kept = 0

    def add(self, step: float | None, value: float) -> None:
        points = self.points
        if step is None:
            step = points[-1][0] + 1 if points else 1
        if self._since_kept:
            points.pop()
        # After a restart from a checkpoint, this step and those after it are done again.
        while points and points[-1][0] >= step:
            points.pop()
        points.append((step, value if math.isfinite(value) else None))
        self._since_kept = (self._since_kept + 1) % self._stride
        if len(points) > MAX_POINTS:
            points[EXACT_POINTS:-1] = points[EXACT_POINTS:-1:2]
            self._stride *= 2


class _Host:
    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self.traceback: list[str] = []
        self._open: deque[str] | None = None
        self._from_launcher = False
        self._dump_lines = 0
        self._command_is_next = False

    def in_dump(self, text: str) -> bool:
        """The toolkit prints the hyperparameters, three ways, before it starts the script."""
        if not self._dump_lines:
            self._dump_lines = MAX_DUMP_LINES if text == "Training Env:" else 0
            return bool(self._dump_lines)
        self._dump_lines -= 1
        if self._command_is_next and text.strip():
            self._dump_lines, self._command_is_next = 0, False
        elif text.startswith("Invoking script with the following command"):
            self._command_is_next = True
        return True

    def keep(self, text: str) -> None:
        text = text[-LINE_CHARS:]
        if not text or text.isspace():
            return
        self.tail.append(text)
        if text.endswith("Traceback (most recent call last):"):
            self._open, self._from_launcher = deque([text], maxlen=TAIL_LINES), False
        elif self._open is not None:
            self._open.append(text)
            self._from_launcher |= bool(_LAUNCHER.search(text))
            if not text.startswith((" ", "\t", "#011")):
                if not (self._from_launcher and self.traceback):
                    self.traceback = list(self._open)
                self._open = None


class LogReading:
    """One attempt's log. `earlier` is the curve that it continues from a checkpoint."""

    def __init__(self, parser: MetricParser | None, earlier: list[Point]) -> None:
        self._parser = parser
        self._earlier = earlier
        self._hosts: dict[str, _Host] = {}
        self._first_to_fail: _Host | None = None
        self._curves: dict[tuple[int, str, int], Curve] = {}
        self._steps: dict[tuple[int, str, int], float] = {}
        self.restarted = bool(earlier)

    def feed(self, line: LogLine) -> None:
        host = self._hosts.get(line.host)
        if host is None or host.stream != line.stream:
            self.restarted |= host is not None
            host = self._hosts[line.host] = _Host(line.stream)
        text, rank = line.text, 0
        if text.startswith("["):
            if tag := _MPI_TAG.match(text):
                text, rank = text[tag.end() :], int(tag[1])
            if tag := _TORCH_TAG.match(text):
                text = text[tag.end() :]
        if host.in_dump(text):
            return
        host.keep(text)
        if host.traceback and self._first_to_fail is None:
            self._first_to_fail = host
        if self._parser is None:
            return
        source = (len(line.host), line.host, rank)  # algo-2 sorts before algo-10
        if (step := self._parser.step(text)) is not None:
            self._steps[source] = step
        if (value := self._parser.value(text)) is not None:
            if source not in self._curves:
                self._curves[source] = Curve(self._earlier)
            self._curves[source].add(self._steps.get(source), value)

    @property
    def curve(self) -> list[Point]:
        """Of the first host and rank that prints the metric, so each step counts once."""
        return self._curves[min(self._curves)].points if self._curves else self._earlier

    @property
    def saw_step(self) -> bool:
        return bool(self._steps)

    @property
    def traceback(self) -> list[str]:
        return self._first_to_fail.traceback if self._first_to_fail else []

    @property
    def tail(self) -> list[str]:
        return list(self._hosts[min(self._hosts)].tail) if self._hosts else []
