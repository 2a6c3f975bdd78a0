"""Calls the guard's audit function directly, so nothing is sent even if it is broken."""

import subprocess
import sys

import pytest

from support.loopback.sitecustomize import audit


def events(host):
    yield from ((name, (None, (host, 443))) for name in ("socket.connect", "socket.sendto"))
    yield from ((name, (host,)) for name in ("socket.getaddrinfo", "socket.gethostbyname"))


@pytest.mark.parametrize("host", ["192.0.2.1", "2001:db8::1", b"a.invalid", "algo-1.invalid"])
def test_other_hosts_are_refused(host):
    for event, arguments in events(host):
        with pytest.raises(ConnectionRefusedError, match="loopback only"):
            audit(event, arguments)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.2", "::1", "localhost", "algo-2", None])
def test_loopback_passes(host):
    assert [audit(event, arguments) for event, arguments in events(host)] == [None] * 4


def test_child_interpreters_load_the_guard():
    code = "import sys; print(sys.modules['sitecustomize'].is_local('192.0.2.1'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
