"""The stand-in in a process of its own, and its clock and ledger from outside."""

import http.client
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

from .account import environment, make_client
from .gateway import CONTROL_PATH


class _Control:
    def __init__(self, url: str):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self._lock = threading.Lock()

    def ask(self, path: str) -> dict:
        with self._lock:
            self._connection.request("POST", CONTROL_PATH + path)
            return json.load(self._connection.getresponse())

    def close(self) -> None:
        self._connection.close()


class RemoteClock(_Control):
    """The clock of the stand-in at `url`. Each call is one round trip."""

    def now(self) -> float:
        return self.ask("clock")["now"]

    def sleep(self, seconds: float) -> None:
        self.ask(f"clock?sleep={seconds:.9f}")


class StandInProcess:
    """Runs `python -m standin`. `factory` is "module:function", called there with `options`."""

    def __init__(self, factory: str = "standin:StandIn", **options):
        search_path = [str(Path(__file__).parents[1]), *filter(None, sys.path)]
        command = ["-m", "standin", factory, "--options", json.dumps(options), "--until-eof"]
        self._process = subprocess.Popen(
            [sys.executable, *command],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        greeting = self._process.stdout.readline()
        if not greeting:
            self._process.communicate()
            raise RuntimeError(f"the stand-in from {factory} did not start")
        found = json.loads(greeting)
        self.url, self.region = found["url"], found["region"]
        self.bucket, self.role_arn = found["bucket"], found["role_arn"]
        self.clock = RemoteClock(self.url)

    def env(self) -> dict[str, str]:
        return environment(self.url, self.region)

    def client(self, service: str):
        return make_client(self.url, service, self.region)

    def ledger(self, details: bool = False) -> dict:
        return self.clock.ask("ledger?details=1" if details else "ledger")

    def __enter__(self) -> "StandInProcess":
        return self

    def __exit__(self, *_) -> None:
        self.clock.close()
        self._process.communicate()
        if self._process.returncode:
            raise RuntimeError(f"the stand-in exited with status {self._process.returncode}")
