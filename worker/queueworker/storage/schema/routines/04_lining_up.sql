-- Putting a job that has become due in line, as its name's rule says: for its limit, and for its turn.
--
-- Producers and promotions do it at once. A job that has come another way, or under another rule, bears the wrong mark,
-- and the claim that reaches it lines it up.
--
-- Jobs with `fair_by` wait in a lane for their name, in order of their turns. A key's jobs get every second turn. A key
-- without jobs starts right after the turn that was last claimed, which is before the next job of any busy key.

-- Null for a rule that puts no job in line. It must equal job_rule.mark, which a rule that a producer sends does not have.
CREATE FUNCTION routine.mark_of(r queueworker.job_rule) RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN num_nonnulls(r.concurrency, r.rate_count, r.fair_args) > 0 THEN hashtext(
        (coalesce(r.concurrency, r.rate_count) IS NULL)::text || quote_nullable(r.limit_group)
        || quote_nullable(r.key_args::text) || quote_nullable(r.fair_args::text)
    ) END
$$;

-- The keys of these jobs. Arguments that cannot be read count as left out, since an error would stop other jobs too.
CREATE FUNCTION routine.keys_of(r queueworker.job_rule, p_ids bigint[])
RETURNS TABLE (tid tid, id bigint, queue text, priority integer, run_at timestamptz, limit_key text, fair_key bigint)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT job.ctid, id, queue, priority, run_at,
        CASE WHEN num_nonnulls(r.concurrency, r.rate_count) > 0 THEN
            concat(coalesce('group:' || r.limit_group, 'job:' || name), ':', CASE WHEN r.key_args <> '{}' THEN (
                SELECT left(encode(sha256(convert_to(jsonb_agg(coalesce(given -> key, value))::text, 'UTF8')), 'hex'), 32)
                FROM jsonb_each(r.key_args)
            ) END)
        END,
        -- Two keys that collide only share their turns.
        CASE WHEN r.fair_args IS NOT NULL THEN hashtextextended(concat_ws(' ', queue, name, (
            SELECT jsonb_agg(coalesce(given -> key, value)) FROM jsonb_each(r.fair_args)
        )), priority) END
    FROM queueworker.job, LATERAL (
        SELECT CASE WHEN r.key_args <> '{}' OR r.fair_args IS NOT NULL THEN queueworker.as_jsonb(args) END AS given OFFSET 0
    ) AS parsed
    WHERE id = ANY (p_ids);
END $$;

-- How many new jobs a line can offer. None if it has parked jobs, since those come first.
--
-- A claim that counts a key's running jobs reads those on offer too, so a line offers 1,000 at most. Under a rate alone
-- it does not, and while that has room for more than 1,000, counting the jobs on offer would only slow producers down.
CREATE FUNCTION routine.room_in_line(p_key text, p_queue text, r queueworker.job_rule) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN (SELECT true FROM routine.parked(p_key, p_queue, r.name) LIMIT 1) THEN 0
        WHEN places IS NULL AND starts > 1000 THEN starts
        ELSE least(places, starts, 1000) - (
            SELECT count(*) FROM (SELECT FROM routine.offered(p_key, p_queue, r.name) LIMIT 1000) AS on_offer
        )
    END
    FROM routine.room_of(p_key, r)
$$;

-- due or parked -> due or parked, for jobs of the rule's name that this transaction has locked.
CREATE FUNCTION routine.line_up(r queueworker.job_rule, p_ids bigint[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_mark integer := routine.mark_of(r);
BEGIN
    -- The first job of each key looks up what all of them need.
    WITH numbered AS (
        SELECT *, row_number() OVER (PARTITION BY fair_key ORDER BY run_at, id) AS of_key
        FROM routine.keys_of(r, p_ids)
    ), with_turns AS (
        SELECT *, 2 * of_key + max(CASE WHEN of_key = 1 AND fair_key IS NOT NULL THEN greatest(
            (SELECT max(turn) FROM queueworker.job j WHERE j.fair_key = n.fair_key),
            (SELECT turn - 1 FROM queueworker.last_turn t WHERE (t.queue, t.name, t.priority) = (n.queue, r.name, n.priority)),
            0
        ) END) OVER (PARTITION BY fair_key) AS turn
        FROM numbered n
    ), in_lines AS (
        SELECT *, row_number() OVER (PARTITION BY limit_key, queue ORDER BY -priority, turn, run_at, id) AS of_line
        FROM with_turns
    ), decided AS (
        SELECT *, of_line > max(CASE WHEN of_line = 1 AND limit_key IS NOT NULL THEN (
            SELECT * FROM routine.room_in_line(limit_key, queue, r)
        ) END) OVER (PARTITION BY limit_key, queue) AS parked
        FROM in_lines
    ), lined_up AS (
        UPDATE queueworker.job j
        SET lined_up_by = v_mark, limit_key = d.limit_key, waits_for = CASE WHEN d.parked THEN 'limit' END,
            fair_key = d.fair_key, turn = d.turn, lane = CASE WHEN d.turn IS NULL THEN '' ELSE j.name END
        FROM decided d WHERE j.ctid = d.tid
    )
    INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
    SELECT DISTINCT statement_timestamp(), limit_key, queue FROM decided WHERE parked;
END $$;

-- The same for jobs of any names, by the rules that workers have declared.
CREATE FUNCTION routine.line_up_as_declared(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM routine.line_up(r, ids)
    FROM (
        SELECT name, array_agg(id) AS ids, count(lined_up_by) AS marked FROM queueworker.job WHERE id = ANY (p_ids) GROUP BY name
    ) AS alike, routine.rule_for(name, NULL) AS r
    WHERE marked > 0 OR routine.mark_of(r) IS NOT NULL;
END $$;

-- Note the turn of a job that has just been claimed. If another claim is doing so, its turn is as good.
CREATE FUNCTION routine.note_turn(p_queue text, p_name text, p_priority integer, p_turn bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queueworker.last_turn AS t (queue, name, priority, turn, claimed_at)
    SELECT p_queue, p_name, p_priority, p_turn, now() WHERE pg_try_advisory_xact_lock(7179, hashtext(p_queue || ' ' || p_name))
    ON CONFLICT (queue, name, priority) DO UPDATE SET turn = greatest(t.turn, excluded.turn), claimed_at = excluded.claimed_at;
END $$;
