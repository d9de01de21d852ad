from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from queueworker.control import Control
from queueworker.dashboard import create_dashboard
from tests.dashboard.serving import served
from tests.support.waiting import DEADLINE


@pytest.fixture
def serve(dsn: str) -> Iterator[Callable[..., httpx.Client]]:
    """Serves a dashboard that is mounted at /ops/jobs. The client writes as the dashboard's own pages do."""
    with ExitStack() as cleanup:

        def start(dsn: str = dsn, **options: object) -> httpx.Client:
            control = cleanup.enter_context(closing(Control.connect(dsn)))
            if "password" not in options:
                options.setdefault("authorize", lambda request: True)
            app = Starlette(routes=[Mount("/ops/jobs", create_dashboard(control, **options))])
            origin = f"http://127.0.0.1:{cleanup.enter_context(served(app))}"
            # Plain HTTP, so loading the trusted certificates would only cost time.
            quick = {"verify": False, "trust_env": False, "timeout": DEADLINE}
            return cleanup.enter_context(
                httpx.Client(base_url=f"{origin}/ops/jobs", headers={"origin": origin}, **quick)
            )

        yield start


@pytest.fixture
def client(serve: Callable[..., httpx.Client]) -> httpx.Client:
    return serve()
