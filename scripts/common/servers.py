"""Finds aecast and its peers (Redis, Valkey, NATS) and runs them on free loopback ports."""

import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = ("redis", "valkey", "nats")
START_SECONDS = 60
STOP_SECONDS = 5
# More than any one test or benchmark uses.
RESERVED_PORTS = 128

_reservations: deque[socket.socket] = deque()


class ServerError(Exception):
    """A server is not installed or did not start."""


@dataclass(frozen=True)
class Server:
    """A running server. `folder` is its working directory, and `log` takes its stdout and stderr."""

    name: str
    port: int
    process: subprocess.Popen[bytes]
    folder: Path
    log: Path


def find(peer: str, program: str | None = None) -> Path | None:
    """The path of a peer's server, or of another of its programs such as `redis-cli`.

    A peer is looked for where install-peers.sh puts it, then on PATH. aecast is $AECAST_SERVER or the release
    build, and its other programs lie beside its server.
    """
    if peer == "aecast":
        server = Path(os.environ.get("AECAST_SERVER", ROOT / "target/release/aecast-server")).absolute()
        path = server.with_name(program) if program else server
        return path if path.is_file() else None
    peers = Path(os.environ.get("AECAST_PEERS", Path.home() / ".cache/aecast/peers"))
    program = program or f"{peer}-server"
    found = shutil.which(program, path=peers / peer / "bin") or shutil.which(program)
    return Path(found).absolute() if found else None


def free_port() -> int:
    """A loopback port that refuses connections until a server is started on it, and again once that has stopped.

    A socket stays bound to it, so the kernel gives it to nobody else. That socket does not listen, so it is not in the
    way of a server that sets SO_REUSEADDR, as all do.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    _reservations.append(reservation)
    if len(_reservations) > RESERVED_PORTS:
        _reservations.popleft().close()
    return int(reservation.getsockname()[1])


def pinned(cpu: int | None) -> list[str]:
    """The words to put before a command so that it runs on one core only."""
    return [] if cpu is None else ["taskset", "--cpu-list", str(cpu)]


def raise_descriptor_limit() -> None:
    """Lets this process and those it starts open as many sockets as the hard limit allows."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@contextmanager
def running(
    name: str,
    *flags: str,
    cpu: int | None = None,
    port: int | None = None,
    program: Path | None = None,
    address_space: int | None = None,
) -> Iterator[Server]:
    """Runs a server in a temporary folder for the length of a `with` block, which begins once it answers.

    `cpu` pins it to a core, and `port` brings it back where an earlier one was. `program` is the build to run, if
    not the usual one. A first flag without dashes is a config file, as on Redis's own command line. `address_space`
    limits its memory, in bytes.
    """
    program = program or find(name)
    if program is None:
        advice = "cargo build --release" if name == "aecast" else "scripts/install-peers.sh"
        raise ServerError(f"{name}-server was not found: run {advice}")
    port = port or free_port()
    config_file = list(flags[:1]) if flags and not flags[0].startswith("-") else []
    address = ["--port", str(port), "--addr" if name == "nats" else "--bind", "127.0.0.1"]
    no_snapshots = ["--save", ""] if name in ("redis", "valkey") else []
    limited = [] if address_space is None else ["prlimit", f"--as={address_space}"]
    command = [*limited, *pinned(cpu), str(program), *config_file, *address, *no_snapshots]
    command += flags[len(config_file) :]
    with tempfile.TemporaryDirectory(prefix=f"aecast-{name}-") as folder:
        log = Path(folder, "server.log")
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        server = Server(name, port, process, Path(folder), log)
        try:
            _wait_until_it_answers(server)
            yield server
        finally:
            _stop(process)


def _wait_until_it_answers(server: Server) -> None:
    """Any answer to PING will do, since a server may want a password first."""
    deadline = time.monotonic() + START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            with socket.create_connection(("127.0.0.1", server.port), timeout=1) as connection:
                connection.sendall(b"PING\r\n")
                if connection.recv(4096):
                    return
        except OSError:
            pass
        time.sleep(0.01)
    raise ServerError(f"{server.name} did not start:\n{server.log.read_text(errors='replace')}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
