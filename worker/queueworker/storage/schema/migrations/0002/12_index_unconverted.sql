-- The rows whose `waits_for` has not been filled in from `scheduled` and `held_for`. Dropping those columns drops this
-- index.
CREATE INDEX CONCURRENTLY job_unconverted ON queueworker.job (id)
WHERE waits_for IS DISTINCT FROM CASE WHEN scheduled THEN coalesce(held_for, 'time') END;
