"""Runs floor.c, which makes a server's system calls and nothing else."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..common import servers
from ..common.client import encode
from .harness import Bench, RunFailed


@contextmanager
def running(bench: Bench, payload_bytes: int) -> Iterator[servers.Server]:
    frame = encode(b"PUBLISH", b"app.0.event", bytes(payload_bytes))
    with tempfile.TemporaryDirectory(prefix="aecast-floor-") as folder:
        program = Path(folder, "floor")
        command = ["cc", "-O2", "-o", str(program), str(Path(__file__).with_suffix(".c"))]
        built = subprocess.run(command, capture_output=True, text=True, check=False)
        if built.returncode != 0:
            raise RunFailed(built.stderr)
        with servers.running("floor", "--frame-bytes", str(len(frame)), cpu=bench.server_cpu, program=program) as floor:
            yield floor
