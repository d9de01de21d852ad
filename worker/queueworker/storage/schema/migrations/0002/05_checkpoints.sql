-- What runs have saved for later runs. It goes when its job goes. Only a job with `has_runs` can have any.
CREATE TABLE queueworker.checkpoint (
    job_id   bigint NOT NULL,
    claim_id bigint NOT NULL,  -- of the run that saved it
    saved_at timestamptz NOT NULL,
    number   bigint NOT NULL,  -- counted by that run
    name     text COLLATE "C" NOT NULL,  -- of a step, or empty for the value of `job.save`
    value    text NOT NULL,
    PRIMARY KEY (job_id, name)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

-- Checkpoints in a job's own open transaction. Its commit moves them, so until then it has locked nothing of ours.
CREATE UNLOGGED TABLE queueworker.pending_checkpoint (
    LIKE queueworker.checkpoint,
    PRIMARY KEY (job_id, claim_id, number)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
