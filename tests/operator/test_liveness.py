from queueworker_operator.loop.liveness import WatchAudit


def deliver(audit: WatchAudit, uid: str, version: str) -> None:
    audit.note({"uid": uid, "resourceVersion": version})


def test_a_watch_that_misses_a_change_or_a_new_object_has_stalled_until_it_catches_up() -> None:
    for uid in "known", "new":
        audit = WatchAudit()
        deliver(audit, "known", "1")

        audit.compare({uid: "2"})
        assert not audit.has_stalled
        audit.compare({uid: "2"})
        assert audit.has_stalled

        deliver(audit, uid, "2")
        audit.compare({uid: "2"})
        assert not audit.has_stalled


def test_a_quiet_watch_has_not_stalled() -> None:
    audit = WatchAudit()
    deliver(audit, "idle", "1")

    for _ in range(5):
        audit.compare({"idle": "1"})

    assert not audit.has_stalled


def test_a_watch_that_is_always_a_step_behind_a_busy_object_has_not_stalled() -> None:
    audit = WatchAudit()

    for version in range(5):
        deliver(audit, "busy", str(version))
        audit.compare({"busy": str(version + 1)})

    assert not audit.has_stalled


def test_an_object_that_was_created_during_a_list_is_not_taken_for_missed() -> None:
    audit = WatchAudit()
    deliver(audit, "new", "1")

    for listed in {}, {"new": "1"}, {"new": "1"}:
        audit.compare(listed)

    assert not audit.has_stalled
