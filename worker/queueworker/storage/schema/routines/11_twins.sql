-- What a call of a unique or debounced job does when a job with its key exists already. That job is its twin.
--
-- The call holds a waiting twin back until its transaction ends, so that the run sees what the transaction wrote. A
-- hold is a shared lock, and keeps no other producer waiting. An update of the twin would, so the call notes its
-- changes in the table `duplicate`, and 12_duplicates.sql makes them at the commit.
--
-- Overlapping transactions could hold a job for ever. So if a job has been due for 250 ms and is still held, it is
-- marked `contended`, and no further call holds it. If it then starts before such a call commits, that commit adds a
-- new job.

CREATE TYPE routine.twin AS (
    id bigint, is_successor boolean, is_running boolean, has_expired boolean, contended boolean, priority integer,
    run_at timestamptz, created_at timestamptz, expires interval
);

-- The key's newest successor, or else the job that has the key. All null if there is neither.
CREATE FUNCTION routine.find_twin(p_name text, p_key text) RETURNS routine.twin LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    t routine.twin;
BEGIN
    SELECT id, next_key IS NOT NULL, claim_id IS NOT NULL, queueworker.is_expired(run_at, expires, waits_for, claim_id),
           contended, priority, run_at, created_at, expires
    INTO t FROM queueworker.job WHERE id = coalesce(
        (SELECT id FROM queueworker.job WHERE name = p_name AND next_key = p_key ORDER BY created_at DESC LIMIT 1),
        (SELECT id FROM queueworker.job WHERE name = p_name AND unique_key = p_key)
    );
    RETURN t;
END $$;

-- Keep claims off the job until the caller's transaction ends. False if it has started or ended meanwhile.
CREATE FUNCTION routine.hold(p_id bigint) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM queueworker.job WHERE id = p_id AND claim_id IS NULL FOR KEY SHARE;
    IF NOT FOUND THEN
        -- Rolling back this block drops the lock, which would keep a running twin from finishing.
        RAISE SQLSTATE 'QW001';
    END IF;
    RETURN true;
EXCEPTION WHEN SQLSTATE 'QW001' THEN
    RETURN false;
END $$;

-- Whether another transaction keeps claims off the job. Only trying a claim's lock tells, and the rollback drops it.
CREATE FUNCTION routine.is_held(p_id bigint) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_held boolean := false;
BEGIN
    -- This waits for a claim that is taking the job, whose lock must not be mistaken for a hold.
    PERFORM FROM queueworker.job WHERE id = p_id AND claim_id IS NULL FOR KEY SHARE;
    IF FOUND THEN
        PERFORM FROM queueworker.job WHERE id = p_id FOR UPDATE SKIP LOCKED;
        v_held := NOT FOUND;
    END IF;
    RAISE SQLSTATE 'QW001';
EXCEPTION WHEN SQLSTATE 'QW001' THEN
    RETURN v_held;
END $$;

-- Lock these jobs so that they can be ended, and return their ids. It skips those that a duplicate holds, which can
-- take long. It waits for other locks, which are brief.
CREATE FUNCTION routine.lock_unheld(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM FROM queueworker.job WHERE id = ANY (p_ids) ORDER BY id FOR NO KEY UPDATE;
    RETURN ARRAY(SELECT id FROM queueworker.job WHERE id = ANY (p_ids) FOR UPDATE SKIP LOCKED);
END $$;

-- When a call that is made now wants its job to run.
CREATE FUNCTION routine.wanted_at(p_run_at timestamptz, p_debounce double precision) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT greatest(coalesce(p_run_at, statement_timestamp()), clock_timestamp() + make_interval(secs => p_debounce))
$$;

-- p_expires, lengthened if needed so that a job due at p_run_at does not expire before p_deadline. Null, for no expiry,
-- if p_expires is null or p_deadline is infinite.
CREATE FUNCTION routine.lasting_until(p_run_at timestamptz, p_expires interval, p_deadline timestamp) RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_expires IS NOT NULL AND isfinite(p_deadline) THEN
        greatest(p_expires, p_deadline - timezone('UTC', p_run_at))
    END
$$;

-- Add a successor and return its id, or null if the key has one already. The insert waits for a successor that another
-- transaction has not yet committed. With p_spare it adds a second one instead of waiting.
CREATE FUNCTION routine.add_successor(c queueworker.duplicate, r queueworker.job_rule, p_batch bigint, p_spare boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_run_at timestamptz := routine.wanted_at(c.run_at, r.debounce);
    v_id bigint;
BEGIN
    INSERT INTO queueworker.job
        (name, queue, priority, run_at, created_at, waits_for, meta, batch_id, args, next_key, expires, contended, continues)
    VALUES (c.name, c.queue, c.priority, v_run_at, statement_timestamp(), 'time', c.meta, p_batch, c.args, c.key,
            routine.lasting_until(v_run_at, routine.expires_of(c.meta, r.expires), c.expires_at), p_spare, c.continues)
    ON CONFLICT (name, next_key, (nullif(contended, true))) WHERE next_key IS NOT NULL DO NOTHING
    RETURNING id INTO v_id;
    RETURN v_id;
END $$;

-- Whether one of these running jobs has the name and key. The name alone decides under unique_until="started", where
-- the claim has cleared the key.
CREATE FUNCTION routine.is_run_of(p_ids bigint[], p_name text, p_key text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT bool_or(name = p_name AND coalesce(unique_key, p_key) = p_key) IS TRUE FROM queueworker.job WHERE id = ANY (p_ids)
$$;

-- Answer a call whose key is taken, as add_unique_job does. Null if the key's jobs have changed meanwhile.
CREATE FUNCTION routine.meet_twin(
    c queueworker.duplicate, r queueworker.job_rule, p_batch bigint, p_callers bigint[], p_tick boolean
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    t routine.twin := routine.find_twin(c.name, c.key);
    v_changes_it boolean := false;
    v_id bigint;
BEGIN
    -- A call must not be dropped as the duplicate of a job that will never run.
    IF t.id IS NULL OR (t.has_expired AND routine.expire_these(ARRAY[t.id]) > 0) THEN
        RETURN NULL;
    END IF;
    c.continues := false;
    IF r.debounce IS NOT NULL AND cardinality(p_callers) > 0 THEN
        c.continues := routine.is_run_of(p_callers, c.name, c.key);
    END IF;
    IF NOT t.is_successor AND (t.has_expired OR t.id = ANY (p_callers) OR (t.is_running AND r.debounce IS NOT NULL)) THEN
        v_id := routine.add_successor(c, r, p_batch, false);
        RETURN CASE WHEN v_id IS NOT NULL THEN json_build_object('ids', ARRAY[v_id]) END;
    END IF;

    IF NOT t.is_running THEN
        c.holds := NOT t.contended;
        IF c.holds AND NOT t.is_successor AND greatest(t.run_at, t.created_at) < clock_timestamp() - interval '250 ms' THEN
            c.holds := NOT routine.is_held(t.id);
        END IF;
        IF c.holds AND NOT routine.hold(t.id) THEN
            RETURN NULL;
        END IF;
        IF p_tick AND r.debounce IS NULL THEN
            c.run_at := greatest(c.run_at, t.run_at);
            c.priority := least(c.priority, t.priority);
        END IF;
        v_changes_it := NOT c.holds OR r.debounce IS NOT NULL OR c.priority > t.priority
                        OR t.run_at > greatest(c.run_at, clock_timestamp());
    END IF;
    IF v_changes_it OR c.expires_at > routine.expires_at(t.run_at, coalesce(t.expires, make_interval(secs => r.expires))) THEN
        INSERT INTO queueworker.duplicate
            (twin_id, claimed, holds, name, queue, key, run_at, priority, rule, meta, args, expires_at, continues)
        VALUES (t.id, t.is_running, t.is_running OR c.holds, c.name, c.queue, c.key, c.run_at, c.priority, c.rule, c.meta, c.args,
                c.expires_at, c.continues);
    END IF;
    RETURN json_build_object('ids', ARRAY[t.id], 'duplicate', true);
END $$;
