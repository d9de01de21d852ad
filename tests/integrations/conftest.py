import importlib
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

# Django 6 needs Python 3.12. `make test-versions` has one.
collect_ignore = [] if find_spec("django.tasks") else ["django6"]

DJANGO_SETTINGS = "tests.integrations.apps.project.settings"


def pytest_terminal_summary(terminalreporter):
    if collect_ignore:
        terminalreporter.line("Not run: tests/integrations/django6 needs Python 3.12 or later.", yellow=True)


@pytest.fixture
def load(dsn, monkeypatch):
    """Imports a module of apps/, whose jobs then enqueue into this test's database."""
    monkeypatch.setenv("QUEUEWORKER_DSN", dsn)
    with ExitStack() as cleanup:

        def load(name):
            module = importlib.import_module(f"tests.integrations.apps.{name}")
            cleanup.callback(module.app.close)
            return module

        yield load


@pytest.fixture
def django_project(dsn, monkeypatch):
    """Sets up apps/project on this test's database, here and for the workers that the test starts."""
    import django
    from django.db import connection
    from psycopg.conninfo import conninfo_to_dict

    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", DJANGO_SETTINGS)
    monkeypatch.setenv("DATABASE_URL", dsn)
    django.setup()
    options = conninfo_to_dict(dsn)
    connection.settings_dict.update(NAME=options.pop("dbname"), OPTIONS=options)
    yield
    connection.close()


@pytest.fixture
def django_worker(django_project, commands):
    """Starts a worker that has only Django's settings to find its database by."""
    return lambda **flags: commands.start("work", "queueworker.integrations.django.worker", **flags)
