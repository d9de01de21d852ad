CREATE INDEX CONCURRENTLY job_turns ON queueworker.job (fair_key, turn) WHERE fair_key IS NOT NULL;
