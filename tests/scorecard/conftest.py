import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import pymysql
import pytest

from tests.scorecard.common import awkward_cards


@pytest.fixture(scope="session")
def cards():
    """By link, a scorecard on awkward columns, with its X and y."""
    return awkward_cards()


def _lacks(server, package):
    reason = f"no {server} server; install Debian's package {package}"
    if os.environ.get("EPIATTN_REQUIRE_DATABASES"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def postgres():
    """The folder of a new server's socket. It listens on no port."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := found[-1] if found else shutil.which("initdb")):
        _lacks("PostgreSQL", "postgresql")
    programs = Path(initdb).resolve().parent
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


@pytest.fixture(scope="session")
def mariadb():
    """The socket of a new server. It listens on no port."""
    program = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    if not program:
        _lacks("MariaDB", "mariadb-server-core")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        socket, log = Path(folder, "socket"), Path(folder, "log")
        # Without grant tables, an empty folder will do. Only its owner can enter it.
        command = [program, "--no-defaults", "--skip-networking", "--skip-grant-tables"]
        command += [f"--datadir={folder}", f"--socket={socket}", f"--log-error={log}"]
        command += ["--user=root"] * (os.geteuid() == 0)
        with subprocess.Popen([*command, "--innodb-log-file-size=8M"]) as server:
            try:
                for _ in range(1200):
                    if socket.exists() or server.poll() is not None:
                        break
                    time.sleep(0.1)
                assert socket.exists(), log.read_text()
                yield str(socket)
            finally:
                server.kill()


SERVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "mysql")]


@pytest.fixture(params=["sqlite", "duckdb", *SERVERS])
def engine(request):
    """A dialect, and a cursor on an empty database whose time zone is not UTC."""
    dialect, setup = request.param, ["SET TIME ZONE 'Europe/Berlin'"]
    if dialect == "postgres":
        folder = request.getfixturevalue("postgres")
        connection = psycopg.connect(
            host=folder, port=5432, user="tests", dbname="postgres"
        )
    elif dialect == "mysql":
        socket = request.getfixturevalue("mariadb")
        connection = pymysql.connect(unix_socket=socket, user="tests")
        setup = ["CREATE OR REPLACE DATABASE tests CHARACTER SET utf8mb4", "USE tests"]
        setup.append("SET time_zone = '+01:00'")
    elif dialect == "duckdb":
        connection = duckdb.connect(":memory:")
    else:
        connection, setup = sqlite3.connect(":memory:"), []
    with closing(connection):
        # DuckDB's cursors are connections of their own, with their own settings.
        cursor = connection if dialect == "duckdb" else connection.cursor()
        for statement in setup:
            cursor.execute(statement)
        yield dialect, cursor
