"""Every test gets a server of its own, so counters start at zero and no test sees another's clients."""

from contextlib import ExitStack

import certificates
import pytest
import servers
from support import SERVER, connect


def pytest_report_header():
    return f"server: {servers.find(SERVER)}"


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
