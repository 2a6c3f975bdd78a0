"""Serve a stand-in, after printing one JSON line that says how to reach it."""

import argparse
import contextlib
import json
import pkgutil
import signal
import sys

parser = argparse.ArgumentParser(prog="python -m standin", description=__doc__)
parser.add_argument(
    "factory",
    nargs="?",
    default="standin:StandIn",
    help="module:function that returns a StandIn, such as standin:StandIn.like_aws",
)
parser.add_argument("--options", type=json.loads, default={}, help="its arguments, as JSON")
parser.add_argument("--until-eof", action="store_true", help="end when standard input closes")
arguments = parser.parse_args()

signal.signal(signal.SIGTERM, signal.default_int_handler)
with pkgutil.resolve_name(arguments.factory)(**arguments.options) as aws:
    address = {name: getattr(aws, name) for name in ("url", "region", "bucket", "role_arn")}
    print(json.dumps(address | {"env": aws.env()}), flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        if arguments.until_eof:
            sys.stdin.read()
        else:
            signal.pause()
