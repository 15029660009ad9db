"""The C library sends to /dev/log, so the server runs in a namespace where that is a socket of the test's."""

import socket
import subprocess

import servers
from support import DEADLINE_SECONDS, HOST, SERVER, background, connect

WITH_OWN_DEV_LOG = 'mount -t tmpfs none /dev && ln -s "$0" /dev/log && exec "$@"'
LOCAL3, WARNING, NOTICE, INFO = 19 * 8, 4, 5, 6


def test_lines_reach_the_logger_with_their_ident_facility_and_severity(tmp_path):
    path, port = str(tmp_path / "log"), servers.free_port()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", WITH_OWN_DEV_LOG, path, servers.find(SERVER)]
    command += ["--bind", HOST, "--port", str(port), "--loglevel", "verbose"]
    command += ["--syslog-enabled", "yes", "--syslog-ident", "bus", "--syslog-facility", "local3"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as logger:
        logger.bind(path)
        logger.settimeout(DEADLINE_SECONDS)
        with background(command, stdout=subprocess.PIPE, cwd=tmp_path) as server:

            def expect(text, severity):
                while text not in (line := logger.recv(4096).decode()):
                    pass
                assert line.startswith(f"<{LOCAL3 + severity}>")
                assert f" bus[{server.pid}]: {text}" in line

            expect("Ready to accept connections", NOTICE)
            with connect(port) as client:
                client.ping()
                expect("Accepted 127.0.0.1:", INFO)
            server.terminate()
            expect("Received SIGTERM", WARNING)
            server.kill()
            assert b"Ready to accept connections" in server.stdout.read()
