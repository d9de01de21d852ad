"""The work for a pipeline grows with its size, and not with the square of it."""

import pytest

from queueworker import batch, chain
from queueworker.storage.workers import upkeep
from tests.features.puppet import Puppet
from tests.features.test_pipelines import prune_after, succeed

MEMBERS = 150


def entries_read(database):
    database.query("SELECT pg_stat_force_next_flush()")
    [(total,)] = database.query("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'batch'")
    return total


@pytest.mark.postgres15
def test_pruning_asks_once_whether_a_batch_of_batches_is_still_needed(load_app, database, sql):
    read, worker = load_app("flowing").read.prepare(0), Puppet(database, {"read": None})
    wide = batch([batch([read])] * MEMBERS, on_success=read)

    def prune():
        before = entries_read(database)
        states = prune_after(30, sql, database)
        assert entries_read(database) - before < 40 * MEMBERS
        return states

    wide.enqueue()
    while claimed := worker.claim(MEMBERS, prefetch=True):
        succeed(database, claimed, keep=0)
    assert prune() == {}

    chain(read, wide).enqueue()
    worker.record(failed=worker.claim())
    while upkeep.sweep_batches(database):
        pass
    assert prune() == {"failed": 1, "cancelled": MEMBERS + 1}


def test_a_failure_stops_a_batch_of_batches_in_several_short_statements(load_app, database, sql):
    read, worker = load_app("flowing").read.prepare(0), Puppet(database, {"read": None})
    batch([batch([read])] * MEMBERS).enqueue()
    worker.record(failed=worker.claim(1))

    assert upkeep.sweep_batches(database)
    assert sql.states()["cancelled"] == 100
    assert upkeep.sweep_batches(database)
    assert sql.states() == {"failed": 1, "cancelled": MEMBERS - 1}
