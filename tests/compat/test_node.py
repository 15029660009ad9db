"""Runs each file of Node tests in node/ against a server of its own."""

import os
from pathlib import Path

import pytest
from support import CLIENTS, HOST, run

SUITES = sorted(Path(__file__).with_name("node").glob("*.test.js"))


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name.removesuffix(".test.js"))
def test_node(server, suite):
    environment = {"NODE_PATH": f"{CLIENTS}/node/node_modules", "SERVER_URL": f"redis://{HOST}:{server.port}"}
    output = run(["node", "--test-reporter=tap", "--test-force-exit", suite], env=os.environ | environment)
    assert "\nok 1 " in output
    assert "\n# fail 0\n" in output
