"""An RSA-2048 certificate for `localhost` that signs itself."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from .servers import ServerError


def make_certificate() -> tuple[Path, Path]:
    """The files of the certificate and of its key, which last until the program ends."""
    folder = Path(_folder().name)
    return folder / "certificate.pem", folder / "key.pem"


@cache
def _folder() -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory(prefix="aecast-tls-")
    command = (
        "openssl req -x509 -nodes -newkey rsa:2048 -keyout key.pem -out certificate.pem"
        " -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    made = subprocess.run(command.split(), cwd=folder.name, capture_output=True, text=True, check=False)
    if made.returncode != 0:
        raise ServerError(made.stderr)
    return folder
