"""All SQL, and the connections that it runs on.

connections    database, pool, dsn, literals, notifications, orm, snapshot
the schema     migrate, and the stored functions in migrations/
producers      enqueue
workers        claims, workers, running, recovery, upkeep, declarations, activity
people         browse, commands, failures, fleet, health
the operator   stats, demand, coverage, server
users' tests   throwaway
"""
