CREATE INDEX CONCURRENTLY batch_loose ON queueworker.batch (id) WHERE loose_ends IS NOT NULL;
