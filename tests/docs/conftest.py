from contextlib import closing

import pytest

from queueworker import App
from tests.docs.reader import Reader


@pytest.fixture(scope="session")
def queueworker_server(server):
    return server.dsn


@pytest.fixture
def reader(request):
    reader = Reader(request.param)
    yield reader
    assert not reader.unread, "The test did not run these examples"


@pytest.fixture
def app(job_queue):
    with closing(App()) as app:
        yield app
