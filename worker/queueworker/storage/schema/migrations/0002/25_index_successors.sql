-- A key has one successor. A commit may add a spare one instead of waiting for an open transaction. That one is
-- `contended`, so its last column here is null, and never conflicts.
CREATE UNIQUE INDEX CONCURRENTLY job_successor ON queueworker.job (name, next_key, (nullif(contended, true)))
WHERE next_key IS NOT NULL;
