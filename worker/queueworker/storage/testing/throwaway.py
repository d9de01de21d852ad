"""Databases for an application's tests, which last for one test each."""

import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import quote, urlencode

from queueworker.storage.connections.database import Database
from queueworker.storage.connections.dsn import parse_dsn

_DEADLINE = 60.0  # creating and dropping a database can each wait for the server to flush its data


@contextmanager
def throwaway_database(server_dsn: str) -> Iterator[str]:
    """Yield the URL of a new, empty database on that server."""
    name = f"queueworker_test_{secrets.token_hex(6)}"
    with closing(Database(server_dsn, deadline=_DEADLINE)) as server:
        server.query(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'", alone=True)
        try:
            yield _url(parse_dsn(server_dsn) | {"dbname": name})
        finally:
            server.drop_if_stale()
            server.query(f"DROP DATABASE {name} WITH (FORCE)", alone=True)


def _url(parameters: dict[str, str]) -> str:
    """A URL that ORMs can read too. The host goes after the `?` only if it is a path, an IPv6 address or a list."""
    rest = dict(parameters)
    name, authority = rest.pop("dbname"), ""
    if "user" in rest:
        authority = ":".join(quote(rest.pop(key), safe="") for key in ("user", "password") if key in rest) + "@"
    if "host" in rest and not set(rest["host"]) & set("/:,@"):
        authority += ":".join(rest.pop(key) for key in ("host", "port") if key in rest)
    return f"postgresql://{authority}/{name}?{urlencode(rest, quote_via=quote)}".removesuffix("?")
