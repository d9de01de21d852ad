-- One job at a time has a unique key. A second job, its successor, may wait for the key, and gets it when the first has
-- ended in any way.
--
-- The transaction that ends a job passes its key on, but cannot see a successor that is not yet committed. So a new
-- successor waits for the 'time', which makes a promotion look at it, and wakes a pool at zero. The promotion gives it
-- the key if that is free, and else sets it to wait for its 'predecessor'.

-- successor -> due or timed, for jobs that this transaction has locked. The time for `expires` begins here.
CREATE FUNCTION routine.give_keys(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_queue text;
BEGIN
    FOR v_queue IN
        WITH keyed AS (
            UPDATE queueworker.job
            SET unique_key = next_key, next_key = NULL, run_at = greatest(run_at, statement_timestamp()),
                waits_for = CASE WHEN run_at > clock_timestamp() THEN 'time' END
            WHERE id = ANY (p_ids)
            RETURNING queue
        )
        SELECT DISTINCT queue FROM keyed
    LOOP
        PERFORM queueworker.wake(v_queue);
    END LOOP;
END $$;

-- Give the keys of jobs that have just ended to their successors. A locked successor is skipped: the transaction that
-- has the lock sets it to wait for the 'time', so a promotion gives it the key.
CREATE FUNCTION routine.pass_on_keys(p_keys routine.key[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_ids bigint[] := ARRAY(
        SELECT id FROM unnest(p_keys), LATERAL (
            SELECT id FROM queueworker.job WHERE name = n AND next_key = k ORDER BY created_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
        ) AS successor
    );
BEGIN
    IF cardinality(v_ids) > 0 THEN
        PERFORM routine.give_keys(v_ids);
    END IF;
END $$;

-- Give a locked successor its key if that is free. If an open transaction has just taken it, a promotion tries again.
CREATE FUNCTION routine.try_for_key(p_id bigint) RETURNS void LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
BEGIN
    PERFORM routine.give_keys(ARRAY[p_id]);
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN;
END $$;

-- timed -> dependent or due, for successors whose time has come and that a promotion has locked.
CREATE FUNCTION routine.promote_successors(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s record;
BEGIN
    FOR s IN SELECT id, name, next_key FROM queueworker.job WHERE id = ANY (p_ids) LOOP
        -- Lock the job that has the key. Its end then waits for our commit, and sees the successor.
        PERFORM FROM queueworker.job WHERE name = s.name AND unique_key = s.next_key FOR KEY SHARE SKIP LOCKED;
        IF FOUND THEN
            UPDATE queueworker.job SET waits_for = 'predecessor' WHERE id = s.id;
        ELSE
            PERFORM routine.try_for_key(s.id);
        END IF;
    END LOOP;
END $$;

-- successor -> timed, if its key is free and nobody has passed it on. That happens under unique_until="started", where
-- the claim frees the key.
CREATE FUNCTION routine.recheck_successors() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.job SET waits_for = 'time', run_at = greatest(run_at, statement_timestamp()) WHERE id = ANY (ARRAY(
        SELECT id FROM queueworker.job s
        WHERE next_key IS NOT NULL AND waits_for = 'predecessor'
          AND (SELECT true FROM queueworker.job WHERE name = s.name AND unique_key = s.next_key) IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    ));
END $$;
