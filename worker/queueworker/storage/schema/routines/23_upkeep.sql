-- `promote` and `prune` read their index from `bookmark` on, and return where to go on and how long they took.

-- timed -> due, for up to p_limit jobs of each queue. `next_due` is the seconds until there are more.
CREATE FUNCTION routine.promote(
    p_queues text[], p_limit integer, INOUT bookmark timestamptz,
    OUT seconds double precision, OUT promoted integer, OUT next_due double precision
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s' AS $$
DECLARE
    v_began timestamptz;
    v_queue text;
    v_tids tid[];
    v_with_rules bigint[];
    v_successors bigint[];
    v_from timestamptz := bookmark;
    v_last timestamptz;
    v_next timestamptz;
BEGIN
    PERFORM routine.offer_parked();  -- a full worker makes no claims, and the autoscaler counts no parked job
    LOCK queueworker.job IN ROW EXCLUSIVE MODE;  -- first, so that a wait for it is not taken for a slow scan
    v_began := clock_timestamp();
    promoted := 0;
    bookmark := now();
    FOR v_queue IN
        SELECT q FROM unnest(p_queues) AS q
        WHERE (SELECT min(run_at) FROM queueworker.job WHERE waits_for = 'time' AND queue = q AND run_at >= v_from) <= now()
    LOOP
        SELECT array_agg(ctid), max(run_at), array_agg(id) FILTER (WHERE next_key IS NOT NULL)
        INTO v_tids, v_last, v_successors FROM (
            SELECT ctid, id, run_at, next_key FROM queueworker.job
            WHERE waits_for = 'time' AND queue = v_queue AND run_at BETWEEN v_from AND now()
            ORDER BY run_at LIMIT p_limit FOR NO KEY UPDATE SKIP LOCKED
        ) AS due;
        CONTINUE WHEN v_tids IS NULL;
        IF cardinality(v_tids) = p_limit THEN
            bookmark := least(bookmark, v_last);
            v_next := now();
        END IF;
        WITH due AS (UPDATE queueworker.job SET waits_for = NULL WHERE ctid = ANY (v_tids) AND next_key IS NULL RETURNING id, name)
        SELECT array_agg(id) INTO v_with_rules FROM due WHERE name IN (SELECT name FROM queueworker.job_rule);
        IF v_with_rules IS NOT NULL THEN
            PERFORM routine.line_up_as_declared(v_with_rules);
        END IF;
        IF v_successors IS NOT NULL THEN
            PERFORM routine.promote_successors(v_successors);
        END IF;
        PERFORM queueworker.wake(v_queue);
        promoted := promoted + cardinality(v_tids);
    END LOOP;
    SELECT least(v_next, min((SELECT min(run_at) FROM queueworker.job WHERE waits_for = 'time' AND queue = q AND run_at > now())))
    INTO v_next FROM unnest(p_queues) AS q;
    next_due := date_part('epoch', v_next - clock_timestamp());
    seconds := date_part('epoch', clock_timestamp() - v_began);
END $$;

-- Delete about p_limit jobs whose time is up, and whatever else has served its purpose.
CREATE FUNCTION routine.prune(p_limit integer, INOUT bookmark timestamptz, OUT seconds double precision, OUT pruned integer)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s' AS $$
DECLARE
    v_due record;
    v_tids tid[] := '{}';
    v_ids bigint[] := '{}';
    v_gone integer;
    v_next bigint[];
    v_with_runs bigint[];
BEGIN
    seconds := 0;
    -- One pruner at a time keeps up with any number of workers, and then no row needs locking first.
    IF NOT pg_try_advisory_xact_lock(7177, 2) THEN
        RETURN;
    END IF;
    pruned := 0;
    FOR v_due IN
        SELECT ctid, expires_at, job_ids, cancelled_at FROM queueworker.expiry
        WHERE expires_at BETWEEN bookmark AND now() ORDER BY expires_at
    LOOP
        v_tids := v_tids || v_due.ctid;
        pruned := pruned + cardinality(v_due.job_ids);
        v_ids := v_ids || CASE WHEN v_due.cancelled_at IS NULL THEN v_due.job_ids ELSE ARRAY(
            -- Not those that were retried and have ended anew. The lock keeps a retry from coming in between.
            SELECT id FROM queueworker.finished_job WHERE id = ANY (v_due.job_ids) AND finished_at = v_due.cancelled_at
            FOR UPDATE
        ) END;
        bookmark := v_due.expires_at;
        EXIT WHEN pruned >= p_limit;
    END LOOP;
    seconds := date_part('epoch', clock_timestamp() - statement_timestamp());
    bookmark := CASE WHEN pruned < p_limit THEN now() ELSE bookmark END;

    DELETE FROM queueworker.expiry WHERE ctid = ANY (v_tids);
    -- Most jobs belong to no pipeline, and go in the first round. The second is for the rest, unless they are needed.
    FOR round IN 1..2 LOOP
        WITH gone AS (
            DELETE FROM queueworker.finished_job
            WHERE id = ANY (v_ids) AND state <> 'failed' AND (round = 2 OR num_nonnulls(batch_id, next_id, pipeline_id) = 0)
            RETURNING id, has_runs, state, next_id
        )
        SELECT count(*), v_with_runs || array_agg(id) FILTER (WHERE has_runs), array_agg(next_id) FILTER (WHERE state = 'cancelled')
        INTO v_gone, v_with_runs, v_next FROM gone;
        EXIT WHEN round = 2 OR v_gone = cardinality(v_ids);
        v_ids := routine.keep_needed(v_ids);
    END LOOP;
    PERFORM routine.prune_later_steps(v_next);
    DELETE FROM queueworker.run WHERE job_id = ANY (v_with_runs);
    DELETE FROM queueworker.checkpoint WHERE job_id = ANY (v_with_runs);
    DELETE FROM queueworker.limit_start WHERE expires_at < now();
    DELETE FROM queueworker.last_turn WHERE claimed_at < now() - interval '7 days';
    PERFORM routine.recheck_successors();
    PERFORM routine.prune_batches(p_limit);
    DELETE FROM queueworker.activity WHERE period < now() - interval '1 day';
    -- Not as soon as the leases have ended, because an outage of the database ends them all.
    DELETE FROM queueworker.streak s WHERE NOT EXISTS (
        SELECT FROM queueworker.worker WHERE (pool, revision) = (s.pool, s.revision) AND expires_at > now() - interval '5 min'
    );
    DELETE FROM queueworker.proven_revision WHERE seen_at < now() - interval '1 day';
    DELETE FROM queueworker.worker
    WHERE expires_at < now() - interval '1 day' AND id NOT IN (SELECT worker_id FROM queueworker.claim);
END $$;
