-- What claims read. The priority is negated, not DESC, because a row comparison needs all columns in one direction.
-- A turn stands in for the time, so that jobs without one do not pay for another column.
CREATE INDEX CONCURRENTLY job_due ON queueworker.job (queue, lane, (-priority), coalesce(to_timestamp(turn), run_at), id)
WHERE waits_for IS NULL;
