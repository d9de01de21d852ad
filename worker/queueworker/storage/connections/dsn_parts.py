"""A host, port, user, password and database name that come as separate values, and so need no escaping."""

import re
from collections.abc import Mapping

from queueworker.errors import InvalidSetting

# By libpq's name for each part.
PART_VARIABLES = {
    "host": "QUEUEWORKER_DB_HOST",
    "port": "QUEUEWORKER_DB_PORT",
    "user": "QUEUEWORKER_DB_USER",
    "password": "QUEUEWORKER_DB_PASSWORD",
    "dbname": "QUEUEWORKER_DB_NAME",
}


def with_parts(parameters: dict[str, str], parts: Mapping[str, str]) -> dict[str, str]:
    """Fill in from `parts` what `parameters` lacks. White space around a part is dropped, except in the password."""
    parts = {name: value if name == "password" else value.strip() for name, value in parts.items()}
    if not re.fullmatch(r"[0-9,]*", parts.get("port", "")):
        raise InvalidSetting("the database's port must be a number")
    if any("://" in value for name, value in parts.items() if name != "password"):  # messages would show its password
        raise InvalidSetting("a whole URL was given as the database's host, user or name; give only that part")
    return {name: value for name, value in parts.items() if value} | parameters
