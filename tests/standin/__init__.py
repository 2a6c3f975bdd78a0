"""A strict stand-in for the AWS services that Sweepyard calls. See README.md."""

from .account import StandIn
from .clock import RealClock, VirtualClock
from .errors import AwsError, Crash
from .ledger import Call, JobRecord
from .metrics import Load
from .remote import RemoteClock, StandInProcess
from .scripted import INTERNAL_ERROR, OUT_OF_MEMORY, Actor, Box, Script
from .settings import AWS_DELAYS, AWS_RATES, Delays, Quotas

__all__ = [
    "AWS_DELAYS",
    "AWS_RATES",
    "INTERNAL_ERROR",
    "OUT_OF_MEMORY",
    "Actor",
    "AwsError",
    "Box",
    "Call",
    "Crash",
    "Delays",
    "JobRecord",
    "Load",
    "Quotas",
    "RealClock",
    "RemoteClock",
    "Script",
    "StandIn",
    "StandInProcess",
    "VirtualClock",
]
