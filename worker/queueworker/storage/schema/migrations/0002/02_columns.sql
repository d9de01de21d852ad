ALTER TABLE queueworker.job
    -- What keeps the job from being claimed: nothing (null), the 'time', a 'limit', its 'predecessor' or its 'batch'.
    ADD waits_for text COLLATE "C",
    -- For a job that waits for other jobs: how much longer it waits once they have ended.
    ADD delay interval,
    -- Usually empty. It is the job's name under `fair_by`, or if a worker that does not know the name has moved the job
    -- out of its way.
    ADD lane text COLLATE "C" NOT NULL DEFAULT '',
    -- How long after run_at it may start. It is cleared once the job has run.
    ADD expires interval,
    -- For a due job with `fair_by`: a hash of its key, queue, name and priority, and the number of its turn.
    ADD fair_key bigint,
    ADD turn bigint,
    -- A hash of the rule that has given it its limit_key and its turn.
    ADD lined_up_by integer,
    ADD CONSTRAINT only_an_unclaimed_job_waits CHECK (
        waits_for IS NULL OR (claim_id IS NULL AND waits_for = ANY ('{time,limit,predecessor,batch}'))
    ) NOT VALID,
    ADD CONSTRAINT parked_job_has_key CHECK (limit_key IS NOT NULL OR waits_for <> 'limit') NOT VALID;

-- The latest turn that a worker has claimed. A key that has no waiting jobs gets the turn after this one.
CREATE TABLE queueworker.last_turn (
    turn       bigint NOT NULL,
    claimed_at timestamptz NOT NULL,
    priority   integer NOT NULL,
    queue      text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, name, priority)
) WITH (fillfactor = 50);

ALTER TABLE queueworker.finished_job ADD delay interval;  -- for a retry
