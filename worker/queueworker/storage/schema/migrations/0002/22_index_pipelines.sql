CREATE INDEX CONCURRENTLY batch_pipeline ON queueworker.batch (pipeline_id) WHERE pipeline_id IS NOT NULL;
