"""Makes this interpreter refuse every address but loopback, before anything is sent."""

import ipaddress
import re
import socket
import sys


def is_local(host):
    if isinstance(host, bytes):
        host = host.decode()
    if not host or host in ("localhost", socket.gethostname()) or re.fullmatch(r"algo-\d+", host):
        return True  # a job's hosts map to loopback in its own hosts file
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def audit(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(
        args[1], tuple
    ):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if isinstance(host, (str, bytes)) and not is_local(host):
        raise ConnectionRefusedError(f"tests reach loopback only, not {host!r}")


sys.addaudithook(audit)
