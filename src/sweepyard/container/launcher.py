"""Stands in for the user's script where AWS's images would not start it correctly.

That is torchrun on CPU instances, TensorFlow 2's parameter servers, and arguments that an older
toolkit would hand to a shell unquoted. The script sees what it would see without the launcher.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Mapping

from . import cluster, contract

#: Hosts start minutes apart on AWS; its toolkit waits as long for their names.
_JOIN_TIMEOUT_S = 15 * 60
#: Once the chief is done, a server that means to end by itself gets this long.
_LINGER_S = 2.0
_DONE = b"done"


def main() -> None:
    path = os.path.join(os.environ["SM_INPUT_CONFIG_DIR"], "hyperparameters.json")
    with open(path, encoding="utf-8") as file:
        given = json.load(file)
    plain = contract.unwrap(given)
    _rewrite(path, {**given, **plain})
    distribution = cluster.switched_on(given)
    distribution = contract.decode(given).get(contract.LAUNCHED_DISTRIBUTION, distribution)
    environ = contract.amended(os.environ, contract.script_fields(plain))
    command, env = cluster.prepare(distribution, sys.executable, os.getcwd(), environ)
    if distribution == "tf_parameter_server":
        sys.exit(_run_parameter_servers(command, env))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    os.execve(command[0], command, env)


def _rewrite(path: str, hyperparameters: Mapping[str, str]) -> None:
    """For scripts that read the file. Several MPI ranks may do this at once."""
    scratch = f"{path}.{os.getpid()}"
    try:
        with open(scratch, "w", encoding="utf-8") as file:
            json.dump(hyperparameters, file)
        os.replace(scratch, path)
    except OSError as error:
        print(f"Sweepyard could not update {path} ({error}); read SM_HPS instead.", flush=True)


def _run_parameter_servers(command: list[str], env: dict[str, str]) -> int:
    """Run the script as this host's worker and parameter server, and as the first host's chief.

    Servers never return, so they are ended when the chief has.
    """
    hosts = cluster.Cluster.of(env)

    def start(role: str, **more: str) -> subprocess.Popen[bytes]:
        config = hosts.parameter_server_config(role)
        return subprocess.Popen(command, env={**env, "TF_CONFIG": config, **more})

    peers = _gather(hosts) if hosts.rank == 0 else [_join(hosts)]
    servers = [start("worker"), start("ps", CUDA_VISIBLE_DEVICES="")]
    chief = [start("chief", CUDA_VISIBLE_DEVICES="")] if hosts.rank == 0 else []
    outcome: list[int] = []

    def await_chief() -> None:
        outcome.append(chief[0].wait() if chief else _hear_outcome(peers[0]))

    threading.Thread(target=await_chief, daemon=True).start()
    try:
        while not outcome:
            failed = [server.returncode for server in servers if server.poll()]
            if failed:
                return _exit_status(failed[0])
            time.sleep(0.1)
        if outcome[0] == 0:
            for peer in peers if chief else []:
                with contextlib.suppress(OSError):
                    peer.sendall(_DONE)
            deadline = time.monotonic() + _LINGER_S
            for server in servers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    server.wait(max(deadline - time.monotonic(), 0))
        return _exit_status(outcome[0])
    finally:
        for process in chief + servers:
            process.kill()
            process.wait()


def _gather(hosts: cluster.Cluster) -> list[socket.socket]:
    """A connection from each other host, over the chief's port before the chief starts."""
    shared_machine = cluster.PORTS_VARIABLE in os.environ
    address, port = hosts.leader
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address if shared_machine else "", port))
        listener.listen()
        listener.settimeout(_JOIN_TIMEOUT_S)
        return [listener.accept()[0] for _ in hosts.addresses[1:]]


def _join(hosts: cluster.Cluster) -> socket.socket:
    deadline = time.monotonic() + _JOIN_TIMEOUT_S
    while True:
        try:
            connection = socket.create_connection(hosts.leader, timeout=10)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        else:
            connection.settimeout(None)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            return connection


def _hear_outcome(leader: socket.socket) -> int:
    with contextlib.suppress(OSError):
        if leader.recv(len(_DONE), socket.MSG_WAITALL) == _DONE:
            return 0
    print("Connection closed by the chief's host before training was done.", flush=True)
    return 1


def _exit_status(code: int) -> int:
    """As a shell reports it, so that a kill for memory is still known as 137."""
    return code if code >= 0 else 128 - code
