-- Give each key that version 1 has parked jobs under a check. Keys change in this version, so the end of a running job
-- would leave a check only for the new key, and those jobs would stay parked.
INSERT INTO queueworker.limit_check (due_at, name, limit_key, queue)
SELECT DISTINCT now(), name, limit_key, queue FROM queueworker.job WHERE limit_key IS NOT NULL AND held_for = 'limit';
