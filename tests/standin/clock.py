"""Clocks, and the queue of future events that follows one."""

import heapq
import itertools
import threading
import time


class RealClock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))


class VirtualClock:
    """Time that moves only when somebody sleeps. Every thread's sleep adds to it."""

    def __init__(self, start: float = 1_798_000_020.0):
        self._now = start
        self._lock = threading.Lock()

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        with self._lock:
            self._now += max(0.0, seconds)


class Timeline:
    """Events in time order, run late but as if on time.

    `with timeline:` takes the one lock that guards all state, and first runs the events that
    are due. Inside an event, `now` is the time that the event was set for.
    """

    def __init__(self, clock, errors: list[BaseException]):
        self.now = clock.now()
        self._clock = clock
        self._errors = errors
        self._lock = threading.RLock()
        self._depth = 0
        self._queue = []
        self._order = itertools.count()

    def after(self, seconds: float, event) -> None:
        heapq.heappush(self._queue, (self.now + max(0.0, seconds), next(self._order), event))

    def __enter__(self):
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            self._run_until(max(self.now, self._clock.now()))
        return self

    def __exit__(self, *_):
        try:
            if self._depth == 1:
                self._run_until(self.now)
        finally:
            self._depth -= 1
            self._lock.release()

    def _run_until(self, moment: float) -> None:
        while self._queue and self._queue[0][0] <= moment:
            self.now, _, event = heapq.heappop(self._queue)
            try:
                event()
            except Exception as error:  # a bug here or in an actor; raised when the test ends
                self._errors.append(error)
        self.now = moment
