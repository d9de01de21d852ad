-- Read the queues from their start, and return a new bookmark for each lane whose old one has passed a job, or that has
-- none. It reads as far as the largest claim would, so `seconds` is also how long a claim without bookmarks takes.
CREATE FUNCTION routine.scout(p_queues text[], p_names text[], p_bookmarks jsonb, OUT passed jsonb, OUT seconds double precision)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    v_began timestamptz;
    v_queue text;
    v_lane text;
    v_head routine.position;
    v_bookmark jsonb;
BEGIN
    LOCK queueworker.job IN ACCESS SHARE MODE;  -- first, so that a wait for it is not taken for a slow scan
    v_began := clock_timestamp();
    passed := '{}';
    FOR v_queue, v_lane IN
        SELECT q, unnest(CASE WHEN routine.has_one_lane(q, '{}') THEN '{""}' ELSE ''::text || p_names END) FROM unnest(p_queues) AS q
    LOOP
        v_head := (ARRAY(
            SELECT (lane, -priority, routine.place(turn, run_at), id)::routine.position FROM queueworker.job
            WHERE queue = v_queue AND lane = v_lane AND routine.is_claimable(waits_for, claim_id) AND name = ANY (p_names)
            ORDER BY -priority, routine.place(turn, run_at), id LIMIT 2000
        ))[1];
        v_bookmark := p_bookmarks -> v_queue -> v_lane;
        IF v_head IS NULL AND v_bookmark IS NULL AND v_lane = '' THEN  -- as for a queue that a claim has found empty
            v_head := ROW(v_lane, 0, v_began - interval '100 ms', 1);
        END IF;
        CONTINUE WHEN v_head IS NULL OR (v_head.rank, v_head.place, v_head.id) > (
            (v_bookmark ->> 0)::integer, (v_bookmark ->> 1)::timestamptz, (v_bookmark ->> 2)::bigint
        );
        passed := jsonb_set(passed, ARRAY[v_queue], coalesce(passed -> v_queue, '{}') || jsonb_build_object(
            v_lane, jsonb_build_array(v_head.rank, v_head.place, v_head.id - 1)
        ));
    END LOOP;
    seconds := date_part('epoch', clock_timestamp() - v_began);
END $$;
