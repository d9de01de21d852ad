ALTER TABLE queueworker.job
    -- For a successor: the unique key that it gets once the job that has the key has ended.
    ADD next_key text COLLATE "C",
    -- Overlapping transactions were holding this job back, so their duplicates no longer do.
    ADD contended boolean NOT NULL DEFAULT false,
    -- Its arguments come from a run that enqueued itself with the same key, and not from another caller.
    ADD continues boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT successor_waits CHECK (
        next_key IS NULL OR (unique_key IS NULL AND coalesce(waits_for, '') = ANY ('{time,predecessor}'))
    ) NOT VALID;

-- Duplicates that have something to do when their transaction commits. That deletes them, so no row outlives one.
CREATE UNLOGGED TABLE queueworker.duplicate (
    name        text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    queue       text COLLATE "C" NOT NULL,
    priority    integer NOT NULL,
    run_at      timestamptz NOT NULL,
    rule        jsonb,
    meta        text,
    args        text NOT NULL,
    expires_at  timestamp NOT NULL,  -- in UTC, or infinity
    continues   boolean NOT NULL,  -- the caller is a run with this name and key
    claimed     boolean NOT NULL,  -- the twin was, so only its deadline may change
    twin_id     bigint NOT NULL,
    holds       boolean NOT NULL,
    transaction xid8 NOT NULL DEFAULT pg_current_xact_id(),
    number      bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (transaction, number)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
