-- Bringing a finished job back.

-- Put the job among the unfinished ones again. False if a twin now has its unique key.
CREATE FUNCTION routine.reinsert(f queueworker.finished_job, p_waits_for text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queueworker.job (
        id, name, queue, args, priority, unique_key, has_runs, batch_id, next_id, meta, delay, run_at, created_at,
        waits_for, wakes, expires
    ) OVERRIDING SYSTEM VALUE VALUES (
        f.id, f.name, f.queue, f.args, f.priority, f.unique_key, f.has_runs, f.batch_id, f.next_id, f.meta, f.delay,
        CASE WHEN p_waits_for IS NULL THEN statement_timestamp() ELSE f.run_at END, f.created_at, p_waits_for, true,
        -- What someone has asked for runs. The later steps of its chain have their time anew, from their turn.
        CASE WHEN p_waits_for IS NULL OR f.has_runs THEN routine.never()
             ELSE routine.expires_of(f.meta, (routine.rule_for(f.name, NULL)).expires) END
    ) ON CONFLICT (name, unique_key) WHERE unique_key IS NOT NULL DO NOTHING;
    RETURN FOUND;
END $$;

-- The insert would wait for a twin that is not yet committed, and all other jobs of the retry with it.
CREATE FUNCTION routine.reinsert_unique(f queueworker.finished_job) RETURNS boolean LANGUAGE plpgsql
SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM routine.expire_twin(f.name, f.unique_key);
    RETURN routine.reinsert(f, NULL);
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- failed or cancelled -> waiting, or dependent. False if there is no such job, or a twin now has its unique key.
CREATE FUNCTION routine.restore(p_id bigint, p_waits_for text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    f queueworker.finished_job;
BEGIN
    SELECT * INTO f FROM queueworker.finished_job WHERE id = p_id AND state <> 'succeeded' FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    -- It counts again only in a batch that is still under way.
    PERFORM FROM queueworker.batch WHERE id = f.batch_id AND finished_at IS NULL AND cancelled_at IS NULL FOR UPDATE;
    IF NOT FOUND THEN
        f.batch_id := NULL;
    END IF;

    -- No job of a chain is unique.
    IF NOT (CASE WHEN f.unique_key IS NULL THEN routine.reinsert(f, p_waits_for) ELSE routine.reinsert_unique(f) END) THEN
        RETURN false;
    END IF;
    DELETE FROM queueworker.finished_job WHERE id = p_id;
    UPDATE queueworker.batch
    SET failed = failed - (f.state = 'failed')::integer, cancelled = cancelled - (f.state = 'cancelled')::integer
    WHERE id = f.batch_id;
    RETURN true;
END $$;
