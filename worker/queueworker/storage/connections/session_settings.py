"""The server settings that our statements run with, whatever the role, the database or the server has as defaults.

Durability (`synchronous_commit`) and resources (`work_mem`) are left to the owner of the database.
"""

_FIXED = {
    "search_path": "pg_catalog, pg_temp",  # we qualify our names, and no user's function can shadow a built-in one
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "transform_null_equals": "off",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "1",  # any value above 0 means that floats are exact
}
_IDLE_WITHOUT_DEADLINE = 60.0


def for_transaction(deadline: float | None, server_version: int) -> dict[str, str]:
    """The settings that can be made for a single transaction, which is all that works behind a pooler."""
    settings = _FIXED | {
        # The server gives up just before the client would, so the client knows for certain that nothing was written.
        "statement_timeout": _milliseconds(0.9 * (deadline or 0)),
        "lock_timeout": _milliseconds(0.5 * (deadline or 0)),
        # A client that freezes must not keep its locks and its snapshot.
        "idle_in_transaction_session_timeout": _milliseconds(deadline or _IDLE_WITHOUT_DEADLINE),
    }
    if server_version >= 17_00_00:
        settings["transaction_timeout"] = "0"
    return settings


def for_session(deadline: float | None, server_version: int, lease: float | None) -> dict[str, str]:
    """With a `lease`, the server ends the session once its client has been silent for that long."""
    settings = for_transaction(deadline, server_version) | {"default_transaction_isolation": "read committed"}
    if server_version >= 14_00_00:  # an older server must get as far as our message that it is too old
        settings["idle_session_timeout"] = _milliseconds(lease or 0)
    if lease:  # a backend that is blocked in a write heeds none of the other timeouts
        settings["tcp_user_timeout"] = _milliseconds(lease)
    return settings


def _milliseconds(seconds: float) -> str:
    return str(min(round(seconds * 1000), 2**31 - 1))
