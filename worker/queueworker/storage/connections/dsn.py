"""Reading connection strings in all common forms. No message may quote one, because it may hold a password."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queueworker.errors import InvalidSetting
from queueworker.storage.connections.dialects import in_libpq_terms
from queueworker.storage.connections.dsn_parts import PART_VARIABLES, with_parts
from queueworker.storage.connections.sources import Dsn, DsnFile, NoDsn

# As libpq reads it: a question mark before the first @ belongs to the password.
_URL = re.compile(
    r"(?P<jdbc>jdbc:)?postg(?:res|resql|is)(?:\+\w+)?://(?P<place>(?:[^@/]*@)?[^?]*)\??(?P<query>.*)", re.DOTALL
)
_PAIR = re.compile(r"""\s*([^\s=]+)\s*=\s*('(?:\\.|[^'\\])*'|(?:\\.|\S)*)""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,62}", re.ASCII)
_LIBPQ_NAMES = {option.keyword.decode() for option in psycopg.pq.Conninfo.parse(b"")}
_UNREADABLE = (
    "the database connection string cannot be read; write postgresql://user:password@host:5432/dbname "
    "(in the password, %40 for @, %2F for / and %25 for %) or host=... user=... dbname=..."
)


class _Parameter(NamedTuple):
    name: str
    value: str
    written: str


def resolve_dsn(given: Dsn | None) -> Dsn:
    """The given DSN, or else the environment's. A bad string or file is refused here, before the first connect."""
    path = os.environ.get("QUEUEWORKER_DSN_FILE")
    dsn = given or _in_environment() or (path and DsnFile.at(path))
    if not dsn:
        raise InvalidSetting(
            "no database is named; set QUEUEWORKER_DSN or QUEUEWORKER_DSN_FILE, or pass --dsn or App(dsn=...). "
            "If `queueworker dev` is running, paste the `export` line that it printed into this terminal"
        )
    if isinstance(dsn, str):
        parse_dsn(dsn)
    elif isinstance(dsn, DsnFile):
        text = dsn()
        try:
            parse_dsn(text)
        except InvalidSetting as error:
            raise NoDsn(f"{dsn.path}: {error}") from None
    return dsn


def export_dsn(given: Dsn | None) -> None:
    """Leave one variable that names the whole database, for the app's code and its subprocesses."""
    dsn = given or _in_environment()
    for variable in PART_VARIABLES.values():
        os.environ.pop(variable, None)
    if isinstance(dsn, DsnFile):
        os.environ["QUEUEWORKER_DSN_FILE"] = str(dsn.path)
        os.environ.pop("QUEUEWORKER_DSN", None)  # it would win over the file
    elif isinstance(dsn, str):
        os.environ["QUEUEWORKER_DSN"] = dsn


def _in_environment() -> str | None:
    text = os.environ.get("QUEUEWORKER_DSN")
    parts = {name: value for name, variable in PART_VARIABLES.items() if (value := os.environ.get(variable))}
    if not parts:
        return text or None
    whole = make_conninfo(**with_parts(parse_dsn(text) if text else {}, parts))
    return f"{whole} pool_mode=session" if text and promises_a_session(text) else whole


def parse_dsn(text: str) -> dict[str, str]:
    """libpq's parameters from key=value pairs or a URL, also one that was written for another driver."""
    text = text.strip()
    url = _URL.fullmatch(text)
    given = list(_parameters(text))
    own, unknown = [], []
    translated: dict[str, str] = {}
    after_password = False  # an unescaped space or & would make the password's end look like the next parameter
    for position, (name, value, written) in enumerate(given):
        if (replacement := in_libpq_terms(name, value)) is not None:
            translated |= replacement
        elif name in _LIBPQ_NAMES:
            own.append(written)
            after_password = name.endswith("password")
        elif _NAME.fullmatch(name) and "=" in written and not (url and _may_be_password(url, given[position:])):
            unknown.append("the one after the password" if after_password else name)
        else:
            raise InvalidSetting(_UNREADABLE)
    try:
        parsed = conninfo_to_dict(f"postgresql://{url['place']}?{'&'.join(own)}" if url else " ".join(own))
    except (psycopg.Error, UnicodeError):
        raise InvalidSetting(_UNREADABLE) from None  # libpq's message quotes the part that it could not read
    parameters = translated | {key: str(value) for key, value in parsed.items()} | _several_hosts(given)
    if _is_misread(text, parameters):
        raise InvalidSetting(_UNREADABLE)
    if names := ", ".join(dict.fromkeys(unknown)):
        raise InvalidSetting(
            f"the database connection string has a parameter that PostgreSQL does not know: {names}; "
            "remove it, or use libpq's name for it"
        )
    if not _pool_modes(given) <= {"session", "transaction", "statement"}:
        raise InvalidSetting("in the database connection string, pool_mode must be session, transaction or statement")
    if not (parameters or url):
        raise InvalidSetting(_UNREADABLE)
    return parameters


def promises_a_session(text: str) -> bool:
    """Whether the string has pool_mode=session. A client cannot detect that mode, so the user has to state it."""
    return "session" in _pool_modes(_parameters(text.strip()))


def _pool_modes(given: Iterable[_Parameter]) -> set[str]:
    return {value.lower() for name, value, _ in given if name == "pool_mode"}


def _parameters(text: str) -> Iterator[_Parameter]:
    if url := _URL.fullmatch(text):
        query = url["query"].replace("+", "%20") if url["jdbc"] else url["query"]
        for written in filter(None, query.split("&")):
            name, _, value = written.partition("=")
            yield _Parameter(unquote(name), unquote(value), written)
        return
    position = 0
    while position < len(text):
        if not (pair := _PAIR.match(text, position)):
            raise InvalidSetting(_UNREADABLE)
        yield _Parameter(pair[1], pair[2].strip("'"), pair[0])
        position = pair.end()


def _may_be_password(url: re.Match[str], rest: list[_Parameter]) -> bool:
    """Whether an unknown parameter may be a piece of the password, as `b` is in `postgresql://me:a/?b=c@host`."""
    return ":" in url["place"] and any("@" in parameter.written for parameter in rest)


def _several_hosts(given: list[_Parameter]) -> dict[str, str]:
    """SQLAlchemy writes them as ?host=db1:5432&host=db2:5432."""
    found = [re.fullmatch(r"([\w.-]+):(\d+)", value) for name, value, _ in given if name == "host"]
    if not found or not all(found):
        return {}
    hosts, ports = zip(*(each.groups() for each in found if each), strict=True)
    return {"host": ",".join(hosts), "port": ",".join(ports)}


def _is_misread(text: str, parameters: dict[str, str]) -> bool:
    """An unescaped @ or / in a password moves the rest of it into fields that error messages show."""
    host, port = parameters.get("host", ""), parameters.get("port", "")
    spilled = "@" in host.lstrip("@") or bool(re.match(r"[\w+:]+://[^/?]*/[^?]*@", text))
    return spilled or "\0" in text or not re.fullmatch(r"[0-9,]*", port)


def location(given: Dsn | None) -> str | None:
    """A database's host, port and name, for comparing two DSNs. All names of localhost count as one.

    Returns None if no database is named, or if a function or a file names it anew at each connect.
    """
    dsn = given or _in_environment()
    if not isinstance(dsn, str):
        return None
    parameters = {"port": "5432"} | parse_dsn(dsn)
    if (parameters.get("host") or parameters.get("hostaddr")) in (None, "127.0.0.1", "::1"):
        parameters["host"] = "localhost"
    return describe(parameters)


def describe(parameters: dict[str, str]) -> str:
    """Where the parameters point, for messages."""
    host = parameters.get("host") or parameters.get("hostaddr") or "the default host"
    port = f":{parameters['port']}" if "port" in parameters else ""
    name = f"/{parameters['dbname']}" if "dbname" in parameters else ""
    return f"{host}{port}{name}"
