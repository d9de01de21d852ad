CREATE INDEX CONCURRENTLY batch_parent ON queueworker.batch (parent_id, outcome) WHERE parent_id IS NOT NULL;
