"""The shell commands of docs/tls.md, as they are typed."""

import os
import re
import subprocess

import pytest
import servers
from support import SERVER, background, eventually, run

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="the manual is aecast's")


def test_the_first_set_up_and_a_reload(tmp_path):
    page = (servers.ROOT / "docs/tls.md").read_text().replace("6380", str(servers.free_port()))
    make_certificates, serve, ping, reload = re.findall(r"```sh\n(.*?)\n```", page, re.DOTALL)
    folders = [servers.find("aecast").parent, os.environ["PATH"], servers.find("redis", "redis-cli").parent]
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": ":".join(map(str, folders))}}

    def output_of(command):
        return subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=False, **options).stdout

    run(["sh", "-ec", make_certificates], **options)
    with background(["sh", "-c", f"exec {serve} --bind 127.0.0.1"], **options):
        eventually(lambda: output_of(ping) == "PONG\n", "an answer")
        assert output_of(reload) == "OK\n"
