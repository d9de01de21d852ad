-- A step of its own: a producer locks this table before the job table, so changing both at once would deadlock.
ALTER TABLE queueworker.batch
    -- Where it stands in its pipeline, as for a job. `parent_id` is the batch that it is nested in.
    ADD pipeline_id bigint,
    ADD parent_id bigint,
    ADD occasion text COLLATE "C",
    ADD after_id bigint,
    ADD next_id bigint,
    -- The outcome of the part that it waits for, or 'pending'. 'succeeded' means that it has had its turn.
    ADD awaited text COLLATE "C" NOT NULL DEFAULT 'succeeded',
    -- Its own outcome as a part. That is 'pending' until its members and its completion jobs have ended.
    ADD outcome text COLLATE "C" NOT NULL DEFAULT 'pending',
    -- 'allowed_failures' or 'cancel_batch'. It outlasts `cancelled_at`, which a retry clears.
    ADD cancelled_by text COLLATE "C",
    ADD loose_ends bigint[],  -- of the first batch of a pipeline: parts that `routine.follow` has left for later
    ADD needed_at timestamptz,  -- when pruning last had to keep it
    ADD CONSTRAINT members_end_once CHECK (
        least(succeeded, failed, cancelled) >= 0 AND succeeded + failed + cancelled <= total
    ) NOT VALID;  -- checked on every later write, without reading all rows under this lock
