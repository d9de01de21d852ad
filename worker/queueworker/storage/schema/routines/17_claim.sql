-- Claiming. The routines on the hot path are stored for their cached plans, which prepared statements cannot give
-- behind PgBouncer. Each pins its plans with SET: a queue's statistics are mostly taken when it is empty, and then
-- the planner prefers a table scan.

CREATE FUNCTION routine.unique_until_started(p_worker text) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT key FROM queueworker.worker, jsonb_each(policies) WHERE id = p_worker AND value -> 'unique_until_started' = 'true'
    );
END $$;

-- waiting -> running, for jobs that this transaction has locked.
CREATE FUNCTION routine.start(p_claim bigint, p_worker text, p_queue text, p_tids tid[], p_ids bigint[], p_prefetches boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.job
    SET claim_id = p_claim,
        unique_key = CASE WHEN unique_key IS NOT NULL AND name <> ALL ((SELECT routine.unique_until_started(p_worker))::text[])
                          THEN unique_key END
    WHERE ctid = ANY (p_tids);
    INSERT INTO queueworker.claim (id, claimed_at, worker_id, queue, job_ids, remaining, prefetches)
    VALUES (p_claim, clock_timestamp(), p_worker, p_queue, p_ids, cardinality(p_ids), p_prefetches);
END $$;

CREATE FUNCTION routine.head_of_lane(p_queue text, p_lane text, p_jobs integer) RETURNS tid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT ctid FROM queueworker.job WHERE queue = p_queue AND lane = p_lane AND waits_for IS NULL
        ORDER BY -priority, routine.place(turn, run_at), id LIMIT p_jobs
    );
END $$;

-- A claim has locked p_locked and found jobs among them that are not lined up. More usually follow, so this lines up
-- the lane's first 1,000 too.
CREATE FUNCTION routine.line_up_head(p_queue text, p_lane text, p_locked tid[], p_marks jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_tids tid[] := p_locked || routine.head_of_lane(p_queue, p_lane, 1000);
BEGIN
    PERFORM routine.line_up_as_declared(ARRAY(
        SELECT id FROM queueworker.job
        WHERE ctid = ANY (v_tids) AND lined_up_by IS DISTINCT FROM (p_marks -> name)::integer
          AND num_nonnulls(waits_for, claim_id) = 0  -- a debounced call may just have postponed it
        FOR NO KEY UPDATE SKIP LOCKED
    ));
END $$;

-- For a claim that has locked these rows and found expired jobs among them. There are usually more behind.
CREATE FUNCTION routine.expire_head(p_queue text, p_lane text, p_locked tid[], p_expires jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_tids tid[] := p_locked || routine.head_of_lane(p_queue, p_lane, 2000);
BEGIN
    PERFORM routine.cancel_expired(ARRAY(
        SELECT id FROM queueworker.job
        WHERE ctid = ANY (v_tids) AND routine.time_left(run_at, expires, has_runs, p_expires -> name) <= 0 AND claim_id IS NULL
        FOR UPDATE SKIP LOCKED
    ));
END $$;

-- Cut the locked jobs down to those that their limits admit.
CREATE FUNCTION routine.within_limits(
    v routine.locked, p_queue text, p_head routine.position, p_choice routine.choice, p_room routine.room
) RETURNS routine.locked LANGUAGE plpgsql AS $$
DECLARE
    v_admitted bigint[] := routine.admit(v.tids, CASE WHEN 'prefetch' = ANY (v.modes) THEN p_room.free + 1 END);
BEGIN
    IF v_admitted = v.ids THEN
        RETURN v;
    END IF;
    IF v_admitted <> '{}' THEN  -- read them again, because the reply is one text for all jobs and cannot be cut
        p_room.jobs := cardinality(v_admitted);
        v := routine.lock_jobs(p_queue, p_head, 2147483647, p_choice, p_room);
    END IF;
    IF v.ids IS DISTINCT FROM v_admitted[:v.taken] THEN  -- none is left, or another job has got in between
        v.taken := 0;
    END IF;
    v.blocked := true;
    RETURN v;
END $$;

-- The worker has stopped claiming so as to become empty for p_job, which must run alone. Returns whether it has to go on
-- waiting. If it is empty, or the job can no longer be claimed, this ends the wait.
CREATE FUNCTION routine.keep_draining(p_worker text, p_job bigint, p_empty boolean) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT p_empty AND EXISTS (
        SELECT FROM queueworker.job
        WHERE id = p_job AND claim_id IS NULL AND queue NOT IN (SELECT queue FROM queueworker.paused_queue)
    ) THEN
        RETURN true;
    END IF;
    UPDATE queueworker.worker SET draining_for = NULL WHERE id = p_worker;
    RETURN false;
END $$;

-- What a claim tells the worker besides its jobs. The fields are those of workers.claims.ClaimStatus.
CREATE TYPE routine.claim_status AS (
    blocked boolean, ask_again_in double precision, found_empty text[], looked_at timestamptz, bookmarks jsonb,
    lane text, search_seconds double precision, recorded integer
);

-- Claim jobs from the first of p_queues that has any, strictly in order. A worker whose lease has run out gets none.
CREATE FUNCTION routine.take(
    p_claim bigint, p_worker text, p_queues text[], p_modes jsonb, p_room routine.room, p_bookmarks jsonb, p_last_lanes jsonb,
    OUT status routine.claim_status, OUT jobs text, OUT names text, OUT arguments text
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s' AS $$
DECLARE
    v_draining_for bigint;
    v_paused text[];
    v_queues text[] := p_queues;
    v_choice routine.choice;
    v_began timestamptz;
    v_has_rules boolean;
    v_next_check timestamptz;
    v_prefetches boolean;
    v_next record;
    v_queue text;
    v_last record;
    v routine.locked;
BEGIN
    status.blocked := false;
    v_choice.modes := p_modes;
    v_choice.last_lanes := p_last_lanes;
    SELECT draining_for, ARRAY(SELECT queue FROM queueworker.paused_queue),
           ARRAY(SELECT draining_for FROM queueworker.worker WHERE NOT p_room.empty AND draining_for IS NOT NULL AND expires_at > now()),
           ARRAY(SELECT id FROM queueworker.batch WHERE cancelled_at IS NOT NULL AND finished_at IS NULL),
           (SELECT true FROM queueworker.job_rule ORDER BY name LIMIT 1),
           (SELECT due_at FROM queueworker.limit_check ORDER BY due_at LIMIT 1)
    INTO v_draining_for, v_paused, v_choice.reserved, v_choice.cancelled_batches, v_has_rules, v_next_check
    FROM queueworker.worker WHERE id = p_worker AND expires_at > clock_timestamp();
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF v_has_rules THEN  -- most apps have none, and starting this query costs more than the look above
        SELECT jsonb_object_agg(name, mark) FILTER (WHERE mark IS NOT NULL), jsonb_object_agg(name, expires) FILTER (WHERE expires IS NOT NULL)
        INTO v_choice.marks, v_choice.expires FROM queueworker.job_rule;
    END IF;
    IF v_paused <> '{}' THEN
        v_queues := ARRAY(SELECT q FROM unnest(v_queues) AS q WHERE q NOT IN (SELECT unnest(v_paused)));
    END IF;

    IF v_next_check <= now() THEN
        PERFORM routine.offer_parked();
    END IF;
    IF v_draining_for IS NOT NULL AND routine.keep_draining(p_worker, v_draining_for, p_room.empty) THEN
        status.blocked := true;
        RETURN;
    END IF;

    LOCK queueworker.job IN ROW EXCLUSIVE MODE;  -- first, so that a wait for it is not taken for a slow search
    v_began := clock_timestamp();
    FOR n IN 1..10 LOOP  -- again behind each pile of expired jobs
        v_next := routine.lock_next(v_queues, p_bookmarks, v_choice, p_room);
        v := v_next.locked;
        EXIT WHEN v.modes[1] IS DISTINCT FROM 'expired';
        p_bookmarks := p_bookmarks || routine.past_expired(v_next.heads, v.tids[1]);
        EXIT WHEN p_bookmarks IS NULL;  -- there are few, and they are cancelled below
    END LOOP;
    status.search_seconds := date_part('epoch', clock_timestamp() - v_began);
    status.looked_at := v_began - interval '100 ms';  -- before the jobs whose commits are now on their way
    status.found_empty := v_queues[:v_next.number - 1];
    v_queue := v_queues[v_next.number];
    -- A search can take seconds. Meanwhile the queue may have been paused, and these jobs enqueued after that. Or the
    -- worker may have left, lost its lease or stopped waiting: behind a pooler, no statement timeout ends a claim.
    IF v.taken > 0 AND (
        EXISTS (SELECT FROM queueworker.paused_queue WHERE queue = v_queue)
        OR NOT EXISTS (SELECT FROM queueworker.worker WHERE id = p_worker AND expires_at > clock_timestamp())
        OR date_part('epoch', clock_timestamp() - statement_timestamp()) > p_room.deadline
    ) THEN
        status.ask_again_in := 0;
        RETURN;
    END IF;
    IF v.taken > 0 AND v.limited THEN
        v := routine.within_limits(v, v_queue, v_next.head, v_choice, p_room);
    END IF;
    status.blocked := v.blocked;

    IF 'expired' = ANY (v.modes) THEN
        PERFORM routine.expire_head(v_queue, (v_next.head).lane, v.tids, v_choice.expires);
        status.ask_again_in := 0;
    ELSIF 'line up' = ANY (v.modes) THEN
        PERFORM routine.line_up_head(v_queue, (v_next.head).lane, v.tids, v_choice.marks);
        status.ask_again_in := 0;
    ELSIF v.taken > 0 THEN
        v_prefetches := v.taken > p_room.free AND 'prefetch' = ANY (v.modes);
        SELECT name, priority, turn, routine.place(turn, run_at) AS place, id INTO v_last FROM queueworker.job WHERE ctid = v.tids[v.taken];
        PERFORM routine.start(p_claim, p_worker, v_queue, v.tids, v.ids, v_prefetches IS TRUE);
        IF v.limited THEN
            PERFORM routine.count_starts(v.ids, CASE WHEN v_prefetches THEN p_room.max_wait ELSE 0 END);
        END IF;
        IF v_last.turn IS NOT NULL THEN
            PERFORM routine.note_turn(v_queue, v_last.name, v_last.priority, v_last.turn);
            status.lane := v_last.name;
        END IF;
        status.bookmarks := jsonb_build_object((v_next.head).lane, jsonb_build_array(-v_last.priority, v_last.place, v_last.id));
        IF cardinality(v_next.heads) > 1 THEN  -- the other lanes are still before their heads
            SELECT jsonb_object_agg(lane, jsonb_build_array(rank, place, id - 1)) || status.bookmarks
            INTO status.bookmarks FROM unnest(v_next.heads);
        END IF;
        jobs := format('["%s",%s]', v_queue, v.columns);
        names := v.names;
        arguments := v.arguments;
    ELSIF v.modes[1] = 'alone' AND p_room.free > 0 THEN
        -- The next job must run alone, so the worker claims nothing until it is empty. Going on to the next queue
        -- instead would keep the worker full, and that job would never run.
        UPDATE queueworker.worker SET draining_for = v.ids[1]
        WHERE id = p_worker AND NOT EXISTS (SELECT FROM queueworker.worker WHERE draining_for = v.ids[1] AND expires_at > now());
        IF NOT FOUND THEN  -- another worker has just begun to empty itself for it
            status.ask_again_in := 0;
        END IF;
    END IF;

    IF v_next_check IS NOT NULL OR v_choice.marks IS NOT NULL THEN  -- say when a limit may next admit a parked job
        SELECT least(status.ask_again_in, date_part('epoch', min(
            (SELECT min(due_at) FROM queueworker.limit_check WHERE queue = q)
        ) - clock_timestamp())) INTO status.ask_again_in FROM unnest(v_queues) AS q;
    END IF;
END $$;

-- The arguments of `succeed`.
CREATE TYPE routine.successes AS (spans bigint[], runs bigint[], returns jsonb, worker text, keep double precision, clock bigint);

-- Record successes in the transaction of a claim, or return null if that fails. The worker then sends them by themselves.
-- It waits only 5 ms for a lock. The claim already holds locks, so a longer wait could deadlock, and would delay its jobs.
CREATE FUNCTION routine.try_to_succeed(s routine.successes) RETURNS integer LANGUAGE plpgsql SET lock_timeout = '5ms' AS $$
BEGIN
    RETURN routine.succeed(s.spans, s.runs, s.returns, s.clock, s.worker, make_interval(secs => s.keep));
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

-- Claim jobs and record successes, with one commit. The successes come second, so that a claim which is slow has not
-- locked them, and the worker can send them again on its other connection.
--
-- A plain statement sends its reply before it commits, so a client that froze while a large reply was on its way
-- would keep the rows locked. A procedure can commit first.
CREATE PROCEDURE routine.claim_jobs(
    p_claim bigint, p_worker text, p_queues text[], p_modes jsonb, p_room routine.room, p_bookmarks jsonb, p_last_lanes jsonb,
    p_successes routine.successes,
    OUT status json, OUT jobs text, OUT names text, OUT arguments text
) LANGUAGE plpgsql AS $$
DECLARE
    v_reply record;
    v_status routine.claim_status;
BEGIN
    -- Behind a pooler, the client has no way to choose the level for a procedure that commits.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    v_reply := routine.take(p_claim, p_worker, p_queues, p_modes, p_room, p_bookmarks, p_last_lanes);
    v_status := v_reply.status;
    IF p_successes.spans IS NOT NULL THEN
        v_status.recorded := routine.try_to_succeed(p_successes);
    END IF;
    status := json_strip_nulls(to_json(v_status));
    jobs := v_reply.jobs;
    names := v_reply.names;
    arguments := v_reply.arguments;
    COMMIT;
END $$;
