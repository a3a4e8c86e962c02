"""A real PostgreSQL, and fixtures that put a world's ledger in it."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.programs import free_port, require

# The role `guarded` is for tests of passwords.
_ACCESS = "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n"


class PostgreSQL:
    def __init__(self, folder, durable):
        self.folder, self.port = folder, free_port()
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        self._run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--username=postgres")
        (folder / "pg_hba.conf").write_text(_ACCESS)
        with (folder / "postgresql.conf").open("a") as settings:
            print(f"port = {self.port}", f"fsync = {durable}", sep="\n", file=settings)
            print("listen_addresses = '127.0.0.1'", "unix_socket_directories = ''", sep="\n", file=settings)
        self.start()
        self.execute("CREATE ROLE router LOGIN")

    @property
    def running(self):
        return (self.folder / "postmaster.pid").exists()

    def start(self):
        self._run("pg_ctl", "start", "--log", self.folder / "server.log")

    def stop(self, mode="immediate"):
        """By default, as in a crash."""
        self._run("pg_ctl", "stop", "--mode", mode)

    def url(self, database, user="router"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        """As the superuser."""
        import psycopg

        with psycopg.connect(self.url(database, "postgres"), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def new_database(self):
        """Gives its address. Its owner is an ordinary role, as a user's would be."""
        name = f"ledger_{os.urandom(4).hex()}"
        self.execute(f"CREATE DATABASE {name} OWNER router")
        try:
            yield self.url(name)
        finally:
            if not self.running:
                self.start()
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        command = [require(program), "--pgdata", self.folder, *arguments]
        done = subprocess.run(command, user=user, cwd="/", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def running_postgres(*, durable=False):
    """Without `durable` it survives its own crash, but not the machine's."""
    # Not under pytest's folder, which no other user can enter.
    with tempfile.TemporaryDirectory(prefix="router-postgres-") as folder:
        server = PostgreSQL(Path(folder), durable)
        try:
            yield server
        finally:
            if server.running:
                server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_ledger(world, postgres):
    """Puts the world's ledger in a fresh database, and gives its address."""
    url = world.cleanups.enter_context(postgres.new_database())
    world.configure(ledger=url)
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def any_ledger(request, world):
    """Runs a test that uses `world` once on each database. Name it before `proxy`."""
    if request.param == "postgres":
        request.getfixturevalue("postgres_ledger")
    return request.param
