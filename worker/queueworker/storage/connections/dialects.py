"""The parameters that other drivers and hosting services put into connection strings, in libpq's terms."""

# These tune another driver's pool, caches or timeouts, or choose the application's own schema. Never list a parameter
# here that affects security: translate it below, or let it be refused.
_IGNORED = {
    # Prisma and Supabase. We detect a pooler ourselves.
    *("pgbouncer", "schema", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"),
    *("max_connection_lifetime", "max_idle_connection_lifetime", "pool_mode", "supa", "workaround", "uselibpqcompat"),
    # JDBC
    *("currentSchema", "prepareThreshold", "preparedStatementCacheQueries", "reWriteBatchedInserts", "stringtype"),
    *("loginTimeout", "socketTimeout", "tcpKeepAlive", "targetServerType"),
    # SQLAlchemy, asyncpg and Django
    *("prepared_statement_cache_size", "prepare_threshold", "async_fallback", "command_timeout", "conn_max_age"),
    # Rails and Go
    *("pool", "encoding", "reconnect", "prepared_statements", "search_path", "pool_max_conns", "pool_min_conns"),
}
_RENAMED = {
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "connectTimeout": "connect_timeout",
    "ssl": "sslmode",
}
_BY_VALUE: dict[tuple[str, str], dict[str, str]] = {
    ("ssl", "true"): {"sslmode": "require"},
    ("ssl", "1"): {"sslmode": "require"},
    ("ssl", "false"): {"sslmode": "disable"},
    ("ssl", "0"): {"sslmode": "disable"},
    ("requiressl", "1"): {"sslmode": "require"},
    ("requiressl", "0"): {"sslmode": "prefer"},
    ("sslmode", "no-verify"): {"sslmode": "require"},
    # These switch off a check that libpq makes only when asked to.
    ("sslaccept", "accept_invalid_certs"): {},
    ("sslfactory", "org.postgresql.ssl.nonvalidatingfactory"): {},
}


def in_libpq_terms(name: str, value: str) -> dict[str, str] | None:
    """libpq's parameters for another driver's: {} if it can be ignored, and None if it is not one that we know."""
    if (name, value.lower()) in _BY_VALUE:
        return _BY_VALUE[name, value.lower()]
    if name in _RENAMED:
        return {_RENAMED[name]: value}
    return {} if name in _IGNORED else None
