"""The check in docs/migrating.md gives an all-clear only when it has checked."""

import os
import re
import subprocess

import pytest
import servers
from support import SERVER
from upstreams import call

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="the check compares a Redis with aecast")


def test_the_check_for_only_pub_sub(server, upstream, tmp_path):
    script = re.search(r"```sh\n(redis-cli .*?)```", (servers.ROOT / "docs/migrating.md").read_text(), re.DOTALL)[1]
    environment = os.environ | {"PATH": f"{servers.find('redis', 'redis-cli').parent}:{os.environ['PATH']}"}

    def check(redis_port=upstream.port, aecast_port=server.port):
        command = script.replace("-p 6379", f"-p {redis_port}").replace("-p 7777", f"-p {aecast_port}")
        done = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=environment, capture_output=True, check=False)
        return (done.stdout + done.stderr).decode().strip()

    call(upstream.port, "PUBLISH", "news", "hello")
    assert check() == "Only pub/sub"
    call(upstream.port, "SET", "key", "value")
    assert check() == "set"
    for refused in (check(redis_port=servers.free_port()), check(aecast_port=servers.free_port())):
        assert "Could not connect" in refused
        assert "Only" not in refused
    call(upstream.port, "CONFIG", "SET", "requirepass", "secret")
    assert check() == "NOAUTH Authentication required."
