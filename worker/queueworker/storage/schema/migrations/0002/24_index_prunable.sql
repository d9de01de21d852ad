CREATE INDEX CONCURRENTLY batch_prunable ON queueworker.batch (greatest(finished_at, needed_at)) WHERE finished_at IS NOT NULL;
