-- Jobs that version 1 has parked may be waiting for the end of a job that is about to get a new key. That end would leave
-- no check for the old key, so they get one here.
INSERT INTO queueworker.limit_check (due_at, name, limit_key, queue)
SELECT DISTINCT now(), name, limit_key, queue FROM queueworker.job WHERE limit_key IS NOT NULL AND held_for = 'limit';
