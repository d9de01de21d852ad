-- By routine.expires_at, which is written out because routines belong to a release.
CREATE INDEX CONCURRENTLY job_expiring ON queueworker.job ((timezone('UTC', run_at) + expires))
WHERE expires IS NOT NULL AND coalesce(waits_for, '') NOT IN ('predecessor', 'batch');
