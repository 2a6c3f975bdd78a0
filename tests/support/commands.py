"""Running the `sweepyard` command, in this process or in one of its own."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SWEEPYARD = str(Path(sys.executable).with_name("sweepyard"))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def spawn(*arguments, **options):
    command = [SWEEPYARD, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def invoke(capsys, *arguments):
    from sweepyard.cli.main import main

    capsys.readouterr()
    return Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())
