"""redis-py's own tests, run through a pass-through relay. Those that pass on Redis alone must pass there too."""

import os
import sys
import warnings
from pathlib import Path
from xml.etree import ElementTree

import pytest
import servers
from support import CLIENTS, SERVER, background
from upstreams import linked, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

SUITE = CLIENTS / "redis-py-suite"
# The other files test the library alone, or need a Cluster, Sentinels or modules.
FILES = "commands encoding function hash lock monitor pipeline pubsub scripting"
KINDS = "not onlycluster and not redismod and not replica and not ssl"
# Many of its tests allow a fixed time, such as half a second for a message, and so fail when the machine stalls.
FURTHER_TRIES = 2

# The tests that pass on Redis and fail through a relay, and why.
EXPECTED_DIFFERENCES = {
    "TestRedisCommands.test_acl_log": "ACL SETUSER makes a user at the relay alone, whose login the upstream refuses.",
    "TestRedisCommands.test_replicaof": "Replication is between the upstream and its peers, so it is never passed.",
    "TestMonitor.test_lua_script": "MONITOR shows the relay's clients, and a script's commands run at the upstream.",
}


def start_suite(stack, port, report, only=()):
    files = [f"tests/test_{name}.py" for name in FILES.split()]
    urls = [f"--redis-{option}={url(port)}/0" for option in ("url", "mod-url")]
    options = ["-q", "-p", "confine", "-p", "no:cacheprovider", "-m", KINDS, f"--junit-xml={report}"]
    options += ["-k", " or ".join(name.partition(".")[2] for name in only)]
    environment = os.environ | {"CONFINE_TO_PORT": str(port), "PYTHONPATH": str(Path(__file__).parent)}
    output = stack.enter_context(report.with_suffix(".log").open("wb"))
    command = [sys.executable, "-m", "pytest", *options, *urls, *files]
    return stack.enter_context(background(command, cwd=SUITE, env=environment, stdout=output, stderr=output))


def passed(report):
    cases = list(ElementTree.parse(report).iter("testcase"))
    others = [case for case in cases if {"failure", "error", "skipped"} & {child.tag for child in case}]
    return {name_of(case) for case in cases} - {name_of(case) for case in others}


def passed_again(stack, port, report, names):
    """Those of `names` that pass when they are run by themselves."""
    if not names:
        return set()
    warnings.warn(f"running these again: {sorted(names)}", stacklevel=1)
    start_suite(stack, port, report, only={name.partition("[")[0] for name in names}).wait()
    return passed(report) & names


def name_of(case):
    return f"{case.get('classname').rpartition('.')[2]}.{case.get('name')}"


@pytest.mark.timeout(600)
def test_redis_py_passes_its_own_suite_through_a_relay(stack, start, tmp_path):
    alone, upstream = (stack.enter_context(servers.running("redis")) for _ in range(2))
    relay = linked(start("--upstream", url(upstream.port), "--upstream-passthrough", "yes"))
    reports = {alone.port: tmp_path / "alone.xml", relay.port: tmp_path / "relayed.xml"}
    for suite in [start_suite(stack, port, report) for port, report in reports.items()]:
        suite.wait()
    on_redis, through_relay = map(passed, reports.values())
    print(f"{len(on_redis & through_relay)} of {len(on_redis)} pass through the relay")
    assert len(on_redis) > 800, f"see {tmp_path}/alone.log"
    expected = set(EXPECTED_DIFFERENCES)
    for _ in range(FURTHER_TRIES):
        on_redis |= passed_again(stack, alone.port, tmp_path / "alone-again.xml", expected - on_redis)
        doubtful = on_redis - through_relay - expected
        through_relay |= passed_again(stack, relay.port, tmp_path / "relayed-again.xml", doubtful)
    assert on_redis - through_relay == expected, f"see {tmp_path}/relayed.log"
