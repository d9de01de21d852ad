-- What claims read. The priority is negated, not DESC, because a row comparison needs all columns in one direction. A
-- job's turn takes the place of its run_at, so that jobs without `fair_by` do not pay for another column.
-- No two jobs share a key, so looking for duplicates in a full page would only add 6% to a bulk enqueue.
CREATE INDEX CONCURRENTLY job_due ON queueworker.job (queue, lane, (-priority), coalesce(to_timestamp(turn), run_at), id)
WITH (deduplicate_items = off) WHERE waits_for IS NULL;
