"""Debian's HAProxy, and two relays behind the example configuration."""

import csv
import socket
import subprocess
import sysconfig
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import servers
from support import CLIENTS, HOST, background, eventually
from upstreams import url

ROOT = CLIENTS / "operations"
EXAMPLE = servers.ROOT / "docs/examples/haproxy.cfg"
# The example's relays.
ADDRESSES = {"relay-1": "10.0.0.11", "relay-2": "10.0.0.12"}


def haproxy(config_file: Path) -> AbstractContextManager[subprocess.Popen[bytes]]:
    libraries = {"LD_LIBRARY_PATH": str(ROOT / "usr/lib" / sysconfig.get_config_var("MULTIARCH"))}
    return background([ROOT / "usr/sbin/haproxy", "-f", config_file], env=libraries)


def relays_up(admin_socket: Path) -> set[str]:
    """The relays that HAProxy sends new clients to."""
    with socket.socket(socket.AF_UNIX) as admin:
        if admin.connect_ex(str(admin_socket)) != 0:
            return set()
        admin.sendall(b"show stat\n")
        rows = csv.DictReader(admin.makefile())
        return {row["svname"] for row in rows if row["status"] == "UP" and row["check_status"].endswith("L7OK")}


class Balanced:
    """Two relays behind one `port`. Each has one of `upstream_ports` as its upstream."""

    def __init__(self, stack: ExitStack, folder: Path, upstream_ports: tuple[int, int]) -> None:
        self.stack = stack
        self.upstream_ports = dict(zip(ADDRESSES, upstream_ports, strict=True))
        self.metrics_ports = {name: servers.free_port() for name in ADDRESSES}
        self.relays = {name: self._start(name, None) for name in ADDRESSES}
        self.port = servers.free_port()
        self.admin = folder / "admin"

        text = EXAMPLE.read_text().replace("/run/haproxy/admin.sock", str(self.admin))
        text = text.replace("maxconn 9000", "maxconn 90").replace("bind :6379", f"bind {HOST}:{self.port}")
        for name, address in ADDRESSES.items():
            ours = f"{HOST}:{self.relays[name].port} port {self.metrics_ports[name]}"
            text = text.replace(f"{address}:6379 port 9121", ours)
        assert "10.0.0." not in text
        (folder / "haproxy.cfg").write_text(text)
        stack.enter_context(haproxy(folder / "haproxy.cfg"))
        self.wait_until_up(*ADDRESSES)

    def _start(self, name: str, port: int | None) -> servers.Server:
        flags = ("--upstream", url(self.upstream_ports[name]), "--metrics-port", str(self.metrics_ports[name]))
        return self.stack.enter_context(servers.running("aecast", *flags, port=port))

    def stop(self, name: str) -> None:
        self.relays[name].process.terminate()
        assert self.relays[name].process.wait() == 0

    def start_again(self, name: str) -> None:
        self.relays[name] = self._start(name, self.relays[name].port)
        self.wait_until_up(*ADDRESSES)

    def wait_until_up(self, *names: str) -> None:
        eventually(lambda: relays_up(self.admin) == set(names), f"HAProxy to have just these relays: {names}")
