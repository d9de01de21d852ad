-- Finding the next jobs for a worker.
--
-- From the start of job_due, a scan steps over running jobs and over every dead entry that an old snapshot keeps.
-- So it starts at a bookmark if the worker has one; see workers/rescans.py for when it has none. Bookmarks are JSON:
-- [rank, place, id] by queue and lane.
--
-- Most queues have only the common lane, ''. A name has a lane of its own for jobs that take turns, and for those that
-- have piled up while a worker could not run them. Only workers that know the name read it.

-- Where a job stands in job_due, within its queue. The rank is the negated priority.
CREATE TYPE routine.position AS (lane text, rank integer, place timestamptz, id bigint);

-- How much a worker can take. `free` counts processes, and `threads` and `tasks` free seats. `jobs` and `bytes` bound
-- the whole claim. `empty` says that the worker has no job.
-- It gives back a job that it has not started within `max_wait` seconds, and waits `deadline` seconds for the reply.
CREATE TYPE routine.room AS (
    free integer, threads integer, tasks integer, jobs integer, bytes integer, empty boolean, max_wait double precision,
    deadline double precision
);

-- Which jobs a worker can take. `modes` has the names that it knows, each with a rules.handout.Mode.
CREATE TYPE routine.choice AS (
    modes jsonb,
    reserved bigint[],  -- jobs that other workers are emptying themselves for
    cancelled_batches bigint[],
    expires jsonb,  -- seconds by name, for jobs that were enqueued before their rule was declared
    marks jsonb,  -- by name, for those whose jobs have to be lined up
    last_lanes jsonb  -- by queue, the lane with turns that the worker's last claim was from, else ''
);

CREATE FUNCTION routine.is_chosen(
    p_id bigint, p_name text, p_batch bigint, p_modes jsonb, p_reserved bigint[], p_cancelled_batches bigint[]
) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT p_modes ? p_name AND p_id <> ALL (p_reserved) AND (p_batch IS NULL OR p_batch <> ALL (p_cancelled_batches))
$$;

-- The first of the queues, from number p_first on, that has a job for the worker. `heads` has the first such job of
-- each of its lanes, in the order in which they are to run. It is one statement, since a worker may serve thousands
-- of queues.
-- New lanes are looked for only in a queue that has no bookmarks.
--
-- A lane's turns cannot be compared with times, or with the turns of another lane. So within a priority the worker
-- takes them in rotation: first the jobs without turns, then each lane that has turns.
CREATE FUNCTION routine.find_queue(
    p_queues text[], p_first integer, p_bookmarks jsonb, p_choice routine.choice,
    OUT number integer, OUT heads routine.position[]
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    v_modes jsonb := p_choice.modes;
    v_reserved bigint[] := p_choice.reserved;
    v_cancelled bigint[] := p_choice.cancelled_batches;
    v_last_lanes jsonb := p_choice.last_lanes;
BEGIN
    SELECT p_first + n - 1, found.heads INTO number, heads
    FROM unnest(p_queues[p_first:]) WITH ORDINALITY AS served (q, n), LATERAL (
        SELECT array_agg(
            (l, rank, place, id)::routine.position ORDER BY rank, stop <= v_last_lanes ->> q, stop, place, id
        ) AS heads
        FROM (
            SELECT * FROM jsonb_each(coalesce(p_bookmarks -> q, '{"": null}'))
            UNION ALL
            SELECT jsonb_object_keys(v_modes), NULL WHERE CASE WHEN NOT p_bookmarks ? q THEN (
                SELECT min(lane) IS NOT NULL FROM queueworker.job WHERE queue = q AND lane > '' AND waits_for IS NULL
            ) END
        ) AS lanes (l, bookmark), LATERAL (
            SELECT -priority AS rank, routine.place(turn, run_at) AS place, id, CASE WHEN turn IS NULL THEN '' ELSE lane END AS stop
            FROM queueworker.job
            WHERE queue = q AND lane = l AND routine.is_claimable(waits_for, claim_id)
              AND (-priority, routine.place(turn, run_at), id) > (
                  coalesce((bookmark ->> 0)::integer, -2147483647),
                  coalesce((bookmark ->> 1)::timestamptz, '-infinity'),
                  coalesce((bookmark ->> 2)::bigint, 0)
              )
              AND routine.is_chosen(id, name, batch_id, v_modes, v_reserved, v_cancelled)
            ORDER BY rank, place, id LIMIT 1
        ) AS head
    ) AS found
    WHERE found.heads IS NOT NULL LIMIT 1;
END $$;

-- A job in the order of rules.job.ClaimedJob, without its wait, arguments and meta. Settling it needs none of them.
CREATE FUNCTION routine.describe(j queueworker.job) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN json_build_array(
        j.id, coalesce(j.claim_id, 0), j.name, j.queue, 0, '', j.batch_id, NULL, j.attempts, j.exceptions,
        j.losses, j.isolate, coalesce(date_part('epoch', statement_timestamp() - j.first_started_at), 0), NULL,
        j.has_runs AND EXISTS (SELECT FROM queueworker.checkpoint WHERE job_id = j.id)
    );
END $$;

-- Jobs that are locked and read. They are read by column, since formatting each as a row would add half to a claim.
CREATE TYPE routine.locked AS (
    taken integer,  -- 0 if the worker can take none of them
    blocked boolean,  -- it has no room for the job after those that it takes
    tids tid[],
    ids bigint[],
    modes text[],  -- also 'expired', and 'line up' for a job that needs that first
    limited boolean,  -- some have a limit
    -- Six JSON arrays: ids, waits, batches, meta, seconds left, and `describe` of each job that has run before.
    -- The third to fifth are empty if no job has such a value.
    columns text,
    names text,  -- one on each line
    arguments text  -- with chr(30) between them, which JSON cannot contain
);

-- Lock as many jobs of one lane as fit the room, from p_head on and down to p_last_rank.
CREATE FUNCTION routine.lock_jobs(
    p_queue text, p_head routine.position, p_last_rank integer, p_choice routine.choice, p_room routine.room
) RETURNS routine.locked LANGUAGE plpgsql AS $$
DECLARE
    v_modes jsonb := p_choice.modes;
    v_reserved bigint[] := p_choice.reserved;
    v_cancelled bigint[] := p_choice.cancelled_batches;
    v_marks jsonb := p_choice.marks;
    v_expires jsonb := p_choice.expires;
    v_limit integer := p_room.jobs;
    v_share integer;
    v_largest integer;
    v routine.locked;
BEGIN
    v.blocked := false;
    LOOP  -- again with a lower limit, if it has read more than it can take or has left out large arguments
        v_share := CASE WHEN v_limit = 1 THEN 2147483647 ELSE p_room.bytes / v_limit END;
        SELECT array_agg(ctid), array_agg(mode), count(limit_key) > 0, max(size), array_agg(id),
               format('[%s],[%s],[%s],[%s],[%s],[%s]', array_to_string(array_agg(id), ','), string_agg(waited::text, ','),
                      CASE WHEN count(batch_id) > 0 THEN array_to_string(array_agg(batch_id), ',', 'null') END,
                      CASE WHEN count(meta) > 0 THEN array_to_string(array_agg(meta), ',', 'null') END,
                      CASE WHEN count(time_left) > 0 THEN array_to_string(array_agg(time_left), ',', 'null') END,
                      string_agg(description, ',')),
               string_agg(name, chr(10)), string_agg(args, chr(30)) FILTER (WHERE size <= v_share)
        INTO v.tids, v.modes, v.limited, v_largest, v.ids, v.columns, v.names, v.arguments
        FROM (
            SELECT ctid, id, name, batch_id, limit_key, meta, args, octet_length(args) AS size,
                   (date_part('epoch', statement_timestamp() - greatest(run_at, created_at)) * 1e6)::bigint AS waited,
                   CASE WHEN has_runs THEN routine.describe(job) END AS description,
                   routine.time_left(run_at, expires, has_runs, v_expires -> name) AS time_left,
                   CASE WHEN routine.time_left(run_at, expires, has_runs, v_expires -> name) <= 0 THEN 'expired'
                        WHEN lined_up_by IS DISTINCT FROM (v_marks -> name)::integer THEN 'line up'
                        WHEN isolate THEN 'alone'
                        WHEN losses > 0 AND v_modes ->> name = 'prefetch' THEN 'single'
                        ELSE v_modes ->> name END AS mode
            FROM queueworker.job
            WHERE queue = p_queue AND lane = p_head.lane AND routine.is_claimable(waits_for, claim_id)
              AND (-priority, routine.place(turn, run_at), id) >= (p_head.rank, p_head.place, p_head.id)
              AND -priority <= p_last_rank
              AND routine.is_chosen(id, name, batch_id, v_modes, v_reserved, v_cancelled)
            ORDER BY -priority, routine.place(turn, run_at), id
            LIMIT v_limit
            FOR UPDATE SKIP LOCKED
        ) AS next_jobs;
        v.taken := 0;
        EXIT WHEN v.tids IS NULL OR v.modes[1] = 'expired' OR 'line up' = ANY (v.modes);

        v.taken := CASE WHEN v.modes[1] = 'alone' THEN p_room.empty::integer ELSE least(
            cardinality(v.tids),
            array_position(v.modes, 'alone') - 1,
            array_position(v.modes, 'expired') - 1,
            array_position(v.modes, 'single', p_room.free + 1) - 1,
            CASE WHEN v.modes[1] <> 'prefetch' THEN least(
                (array_positions(v.modes, 'thread'))[p_room.threads + 1], (array_positions(v.modes, 'task'))[p_room.tasks + 1]
            ) - 1 END,
            greatest(1, p_room.bytes / v_largest)
        ) END;
        v.blocked := v.blocked OR v.taken < cardinality(v.tids);
        EXIT WHEN v.taken = 0 OR (v.taken = cardinality(v.tids) AND v_largest <= v_share);
        v_limit := v.taken;
    END LOOP;
    RETURN v;
END $$;

-- due -> parked, for limited jobs that lock_jobs has passed over on its way from p_head to p_reached, because an open
-- transaction has enqueued their twins. Their lines then offer other jobs. Jobs that a claim has locked are left alone.
CREATE FUNCTION routine.park_held(p_queue text, p_head routine.position, p_reached bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_ahead bigint[] := ARRAY(
        SELECT id FROM queueworker.job
        WHERE queue = p_queue AND lane = p_head.lane AND routine.is_claimable(waits_for, claim_id)
          AND (-priority, routine.place(turn, run_at), id) >= (p_head.rank, p_head.place, p_head.id)
        ORDER BY -priority, routine.place(turn, run_at), id LIMIT 100
    );
    v_held bigint[] := ARRAY(
        SELECT id FROM queueworker.job
        WHERE id = ANY (v_ahead[:coalesce(array_position(v_ahead, p_reached) - 1, 100)])
          AND num_nonnulls(limit_key, unique_key) = 2 AND num_nonnulls(waits_for, claim_id) = 0
        FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    PERFORM routine.park(v_held) WHERE v_held <> '{}';
END $$;

-- Whether a search would read only the queue's common lane.
CREATE FUNCTION routine.has_one_lane(p_queue text, p_bookmarks jsonb) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF p_bookmarks ? p_queue THEN
        RETURN (p_bookmarks -> p_queue) - '' = '{}';
    END IF;
    PERFORM FROM queueworker.job WHERE queue = p_queue AND lane > '' AND waits_for IS NULL ORDER BY lane LIMIT 1;
    RETURN NOT FOUND;
END $$;

-- Lock the next jobs of the first queue that has any. `number` is that queue's, or one past the last.
CREATE FUNCTION routine.lock_next(
    p_queues text[], p_bookmarks jsonb, p_choice routine.choice, p_room routine.room,
    OUT number integer, OUT heads routine.position[], OUT head routine.position, OUT locked routine.locked
) LANGUAGE plpgsql AS $$
DECLARE
    v_found record;
    v_bookmark jsonb := p_bookmarks -> p_queues[1] -> '';
BEGIN
    -- With one queue that has one lane there is nothing to choose, and looking first would cost a sixth of a small claim.
    IF cardinality(p_queues) = 1 AND p_choice.marks IS NULL AND routine.has_one_lane(p_queues[1], p_bookmarks) THEN
        head := ROW(
            '', coalesce((v_bookmark ->> 0)::integer, -2147483647), coalesce((v_bookmark ->> 1)::timestamptz, '-infinity'),
            coalesce((v_bookmark ->> 2)::bigint, 0) + 1
        )::routine.position;
        heads := ARRAY[head];
        locked := routine.lock_jobs(p_queues[1], head, 2147483647, p_choice, p_room);
        number := CASE WHEN locked.tids IS NULL THEN 2 ELSE 1 END;
        RETURN;
    END IF;
    number := 0;
    LOOP  -- again if other workers have locked all that was found
        v_found := routine.find_queue(p_queues, number + 1, p_bookmarks, p_choice);
        number := coalesce(v_found.number, cardinality(p_queues) + 1);
        EXIT WHEN v_found.number IS NULL;
        heads := v_found.heads;
        -- Each lane is read only down to the priority of the next lane's head, so that no job passes a more urgent one.
        -- If other workers have locked all of those, a second pass reads each lane to its end.
        FOR n IN 1..2 * cardinality(heads) - 1 LOOP
            head := heads[(n - 1) % cardinality(heads) + 1];
            locked := routine.lock_jobs(p_queues[number], head, coalesce((heads[n + 1]).rank, 2147483647), p_choice, p_room);
            IF p_choice.marks IS NOT NULL AND locked.ids[1] IS DISTINCT FROM head.id THEN
                PERFORM routine.park_held(p_queues[number], head, locked.ids[1]);
            END IF;
            IF locked.tids IS NOT NULL THEN
                RETURN;
            END IF;
        END LOOP;
    END LOOP;
END $$;

-- Bookmarks for p_heads that jump over the expired jobs from p_first on. Null unless those are most of the next 1,000.
-- A lane is ordered by run_at, so with an `expires` of 1 h the jump goes to an hour ago. Any job in between that has not
-- expired is found later, once `expire` has cleared the pile.
CREATE FUNCTION routine.past_expired(p_heads routine.position[], p_first tid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    j record;
BEGIN
    SELECT queue, lane, -priority AS rank, routine.place(turn, run_at) AS place, id, expires INTO j
    FROM queueworker.job WHERE ctid = p_first;
    IF j.expires IS NULL OR 500 >= (
        SELECT count(*) FILTER (WHERE expired) FROM (
            SELECT queueworker.is_expired(run_at, expires, waits_for, claim_id) AS expired FROM queueworker.job
            WHERE queue = j.queue AND lane = j.lane AND waits_for IS NULL
              AND (-priority, routine.place(turn, run_at), id) >= (j.rank, j.place, j.id)
            ORDER BY -priority, routine.place(turn, run_at), id LIMIT 1000
        ) AS next_jobs
    ) THEN
        RETURN NULL;
    END IF;
    RETURN jsonb_build_object(j.queue, (
        SELECT jsonb_object_agg(lane, jsonb_build_array(rank, place, id - 1)) FROM unnest(p_heads)
    ) || jsonb_build_object(j.lane, jsonb_build_array(j.rank, statement_timestamp() - j.expires, 0)));
END $$;

-- The lanes of a queue that have jobs, found by hopping from one to the next along the index.
CREATE FUNCTION routine.lanes(p_queue text) RETURNS SETOF text LANGUAGE sql STABLE AS $$
    WITH RECURSIVE lanes (l) AS (
        SELECT min(lane) FROM queueworker.job WHERE queue = p_queue AND waits_for IS NULL
        UNION ALL
        SELECT (SELECT min(lane) FROM queueworker.job WHERE queue = p_queue AND waits_for IS NULL AND lane > l)
        FROM lanes WHERE l IS NOT NULL
    )
    SELECT l FROM lanes WHERE l IS NOT NULL
$$;

-- Move jobs whose names are not in p_known from the head of a queue's common lane to lanes of their own.
CREATE FUNCTION routine.move_aside(p_queue text, p_known text[], p_limit integer) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    UPDATE queueworker.job SET lane = name WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM queueworker.job
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM queueworker.job WHERE queue = p_queue AND lane = '' AND routine.is_claimable(waits_for, claim_id)
            ORDER BY -priority, routine.place(turn, run_at), id LIMIT p_limit
        )) AND name <> ALL (p_known) AND claim_id IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    ));
END $$;
