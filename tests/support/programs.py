"""Chromium and PostgreSQL, for the tests that need them."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import pytest

IS_ROOT = os.geteuid() == 0
#: Chromium is not Python, so the tests' loopback guard does not hold it.
LOOPBACK_ONLY = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_or_install(program, package):
    """Installs the Debian package where that needs no password, as in CI."""
    path = os.pathsep.join([*glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
    if found := shutil.which(program, path=path):
        return Path(found).resolve()
    if not (IS_ROOT and shutil.which("apt-get")):
        pytest.fail(f"This test needs {program}; install the package {package}.")
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for action in (["update"], ["install", "--no-install-recommends", package]):
        subprocess.run(["apt-get", "--quiet=2", *action], env=environment, check=True)
    return find_or_install(program, package)


@contextmanager
def browser_page(origin):
    """A page in headless Chromium. Fails if it asks for anything that is not from `origin`."""
    from playwright.sync_api import expect, sync_playwright

    chromium = find_or_install("chromium", "chromium")
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY) as browser,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.route(lambda url: not url.startswith(origin), refuse)
        yield page
    assert outside == []


@contextmanager
def postgresql():
    """Yields the URL of a new database server on loopback."""
    programs = find_or_install("initdb", "postgresql").parent
    user = "nobody" if IS_ROOT else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            words = [programs / program, "--pgdata", "data", *arguments]
            subprocess.run(words, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--auth=trust", "--username=prefect", "--encoding=UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        run("pg_ctl", "start", "--wait", "--timeout=300", "--log=log", "-o", options)
        try:
            yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
