"""Real PostgreSQL and Redis servers on loopback."""

import asyncio
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
import redis
import trustme
from anyio.from_thread import start_blocking_portal

from expunge.local import free_port

needs_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds child processes through /proc")


def children(process):
    tasks = Path(f"/proc/{process.pid}/task")
    return [int(pid) for task in tasks.iterdir() for pid in (task / "children").read_text().split()]


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return (
        str(debian[-1])
        if debian
        else shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or unavailable(f"{name} is not installed")
    )


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


@dataclass
class Postgres:
    address: str
    restart: Callable

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.address}/{name}"


def dump(url):
    return subprocess.run([program("pg_dump"), url], capture_output=True, check=True).stdout


@contextmanager
def postgres_server():
    initdb, pg_ctl, port = program("initdb"), program("pg_ctl"), free_port()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*command):
            subprocess.run([*command, "-D", f"{folder}/data"], user=user, cwd=folder, check=True, capture_output=True)

        run(initdb, "--username=expunge", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run(
            pg_ctl,
            "start",
            "-w",
            "-l",
            f"{folder}/log",
            "-o",
            f"-h 127.0.0.1 -p {port} -k {folder} -c timezone=Asia/Tokyo",
        )
        try:
            yield Postgres(
                f"postgresql://expunge@127.0.0.1:{port}",
                lambda: run(pg_ctl, "restart", "-w", "-m", "immediate", "-l", f"{folder}/log"),
            )
        finally:
            run(pg_ctl, "stop", "-m", "immediate")


@contextmanager
def redis_server(port, *options):
    def answers():
        try:
            return redis.Redis("127.0.0.1", port).ping()
        except redis.ConnectionError:
            return False

    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(answers)
            yield process
        finally:
            process.kill()


@contextmanager
def pgbouncer(url):
    """Yields the same database's address through a pooler, whose two sessions pass from transaction to transaction."""
    port, server = free_port(), urlsplit(url)
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        Path(name, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=expunge\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )
        user = ["--user=nobody"] if os.geteuid() == 0 else []
        with running([program("pgbouncer"), "--quiet", *user, f"{name}/pgbouncer.ini"]):
            eventually(lambda: is_listening(port))
            yield url.replace(f":{server.port}/", f":{port}/")


@contextmanager
def https_proxy(port, upstream_port):
    """Ends TLS in front of a server on loopback, as a deployment's proxy does. Its certificate is self-made."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)

    async def relay(source, sink):
        with closing(sink), suppress(OSError):
            while data := await source.read(2**16):
                sink.write(data)
                await sink.drain()

    async def connected(reader, writer):
        answers, calls = await asyncio.open_connection("127.0.0.1", upstream_port)
        await asyncio.gather(relay(reader, calls), relay(answers, writer))

    with start_blocking_portal() as portal:
        server = portal.call(partial(asyncio.start_server, connected, "127.0.0.1", port, ssl=tls))
        try:
            yield f"https://127.0.0.1:{port}"
        finally:
            portal.call(server.close)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, environment=None):
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()
