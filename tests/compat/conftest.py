"""Every test gets a server of its own, so counters start at zero and no test sees another's clients."""

import os
from contextlib import ExitStack

import certificates
import pytest
import servers
from support import SERVER, connect
from upstreams import Wire


def pytest_report_header():
    return f"server: {servers.find(SERVER)}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skip is a failure, or else a check could stop running unnoticed."""
    report = yield
    if report.skipped and os.environ.get("COMPAT_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture
def start():
    """Starts the server under test with some flags, until the end of the test."""
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(servers.running(SERVER, *map(str, flags)))


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def admin(server):
    with connect(server.port, protocol=2) as client:
        yield client


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def protocol(request):
    return request.param


@pytest.fixture
def client(server, protocol):
    with connect(server.port, protocol=protocol) as client:
        yield client


@pytest.fixture(scope="session")
def certificate_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    certificates.make_all(folder)
    return folder


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=["redis", "valkey"])
def peer(request):
    return request.param


@pytest.fixture
def upstream(stack, peer):
    return stack.enter_context(servers.running(peer))


@pytest.fixture
def listen(stack):
    """Subscribes at a server, until the end of the test."""
    return lambda node, verb, *names: stack.enter_context(Wire(node.port)).subscribe(verb, *names)
