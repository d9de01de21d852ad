ALTER TABLE queueworker.job
    -- What keeps the job from being claimed: nothing (null), the 'time', a 'limit', its 'predecessor' or its 'batch'.
    ADD waits_for text COLLATE "C",
    -- Of a job that waits for other jobs: how much longer it waits once they have ended.
    ADD delay interval,
    -- Empty, or the job's name once a worker that does not know the name has moved the job out of its way.
    ADD lane text COLLATE "C" NOT NULL DEFAULT '',
    -- How long after run_at it may start. It is cleared once the job has run.
    ADD expires interval,
    ADD CONSTRAINT only_an_unclaimed_job_waits CHECK (
        waits_for IS NULL OR (claim_id IS NULL AND waits_for = ANY ('{time,limit,predecessor,batch}'))
    ) NOT VALID,
    ADD CONSTRAINT parked_job_has_key CHECK (limit_key IS NOT NULL OR waits_for <> 'limit') NOT VALID;

ALTER TABLE queueworker.finished_job ADD delay interval;  -- for a retry
