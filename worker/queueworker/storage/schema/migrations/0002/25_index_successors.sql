-- The null exempts the spare successor that a commit adds rather than wait for an open transaction.
CREATE UNIQUE INDEX CONCURRENTLY job_successor ON queueworker.job (name, next_key, (nullif(contended, true)))
WHERE next_key IS NOT NULL;
