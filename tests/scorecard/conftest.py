import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import pytest

from tests.scorecard.common import awkward_cards


@pytest.fixture(scope="session")
def cards():
    """By link, a scorecard on awkward columns, with its X and y."""
    return awkward_cards()


def _postgres_folder():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if program := found[-1] if found else shutil.which("initdb"):
        return Path(program).resolve().parent
    reason = "no PostgreSQL server programs; install Debian's package postgresql"
    if os.environ.get("EPIATTN_REQUIRE_POSTGRES"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def postgres():
    """The folder of a new server's socket. It listens on no port."""
    programs = _postgres_folder()
    # A socket's path must be short, and pytest's own folders are closed to others.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        # The server refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            done = subprocess.run(
                command, user=user, cwd=folder, capture_output=True, text=True
            )
            assert not done.returncode, done.stderr

        run("initdb", "-Utests", "-Atrust", "-EUTF8", "--no-locale", "--no-sync")
        options = f"-k {folder} -p 5432 -c listen_addresses='' -c fsync=off"
        run("pg_ctl", "start", "-w", "-l", f"{folder}/log", "-o", options)
        try:
            yield folder
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def engine(request):
    """A dialect, and a connection whose tables last for one test."""
    if request.param == "postgres":
        folder = request.getfixturevalue("postgres")
        connection = psycopg.connect(
            host=folder, port=5432, user="tests", dbname="postgres"
        )
    else:
        connection = (sqlite3 if request.param == "sqlite" else duckdb).connect(
            ":memory:"
        )
    with closing(connection):
        yield request.param, connection
