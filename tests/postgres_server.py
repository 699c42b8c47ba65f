"""A private PostgreSQL server, reached through a Unix socket, for tests and benchmarks."""

import os
import pwd
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo


def programs():
    """The folder of the first initdb on PATH whose PostgreSQL has pgvector, or None."""
    for entry in os.get_exec_path():
        folder = Path(entry, "initdb").resolve().parent
        if shutil.which("initdb", path=folder) and shutil.which("pg_config", path=folder):
            share = subprocess.check_output([folder / "pg_config", "--sharedir"], text=True)
            if Path(share.strip(), "extension", "vector.control").exists():
                return folder
    return None


def unprivileged(folder):
    """Popen's arguments for a server that works in `folder`. PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    for path in folder, *folder.rglob("*"):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def running(folder, **settings):
    """Serve the cluster in `folder`, making it if need be. Yields the superuser's DSN."""
    folder, binaries = Path(folder).resolve(), programs()
    folder.mkdir(mode=0o700, exist_ok=True)
    process = unprivileged(folder)
    if not (folder / "data").exists():
        options = ["-Ddata", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [binaries / "initdb", *options], check=True, stdout=subprocess.DEVNULL, **process
        )
    settings |= {"listen_addresses": "", "unix_socket_directories": folder, "port": 5432}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    dsn = make_conninfo(host=str(folder), port=5432, user="postgres", dbname="postgres")
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(
            [binaries / "postgres", "-D", "data", *flags], stdout=log, stderr=log, **process
        )
    try:
        wait_for(server, dsn, folder / "log")
        yield dsn
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(600)


def wait_for(server, dsn, log):
    deadline = time.monotonic() + 600
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return psycopg.connect(dsn).close()
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
