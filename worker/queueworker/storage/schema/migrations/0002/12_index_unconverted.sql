-- The rows whose new column does not yet say what the old two say. The index goes when they do.
CREATE INDEX CONCURRENTLY job_unconverted ON queueworker.job (id)
WHERE waits_for IS DISTINCT FROM CASE WHEN scheduled THEN coalesce(held_for, 'time') END;
