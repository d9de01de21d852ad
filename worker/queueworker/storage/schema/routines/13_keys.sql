-- Debouncing calls that come without a key, as those from SQL do.

-- JSON as the library writes it for a key: without spaces, and with the members of each object in order.
CREATE FUNCTION routine.canonical(p_value jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE jsonb_typeof(p_value)
        WHEN 'object' THEN (
            SELECT concat('{', string_agg(to_json(key) || ':' || routine.canonical(value), ',' ORDER BY key COLLATE "C"), '}')
            FROM jsonb_each(p_value)
        )
        WHEN 'array' THEN (
            SELECT concat('[', string_agg(routine.canonical(value), ',' ORDER BY n), ']')
            FROM jsonb_array_elements(p_value) WITH ORDINALITY AS items (value, n)
        )
        ELSE p_value::text
    END;
END $$;

-- The key that the library gives these arguments, so that calls from SQL and from Python are debounced together.
CREATE FUNCTION routine.key_of_arguments(p_args jsonb, p_defaults jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT encode(sha256(convert_to(
        routine.canonical(p_args - ARRAY(SELECT key FROM jsonb_each(p_defaults) WHERE p_args -> key = value)), 'UTF8'
    )), 'hex')
$$;

-- Debounce up to p_limit due jobs that SQL callers enqueued without a key, before any worker had declared the debounce.
-- The first job with each key keeps its id. The others are repeated as calls, which makes them its duplicates, and
-- cancelled. Returns how many jobs it has dealt with.
CREATE FUNCTION routine.debounce_earlier_calls(p_name text, p_limit integer) RETURNS integer LANGUAGE plpgsql
SET lock_timeout = '100ms' SET jit = off AS $$
DECLARE
    r queueworker.job_rule := routine.rule_for(p_name, NULL);
    j queueworker.job;
    v_key text;
    v_twin bigint;
    v_count integer := 0;
BEGIN
    FOR j IN
        SELECT * FROM queueworker.job
        WHERE name = p_name AND r.debounce IS NOT NULL AND NOT has_runs AND run_at <= now()
          AND num_nonnulls(unique_key, next_key, claim_id, batch_id, after_id, next_id) = 0
          AND NOT queueworker.is_expired(run_at, expires, waits_for, claim_id)
        ORDER BY id LIMIT p_limit FOR UPDATE SKIP LOCKED
    LOOP
        v_key := routine.key_of_arguments(queueworker.as_jsonb(j.args), r.debounce_defaults);
        CONTINUE WHEN v_key IS NULL;  -- its arguments cannot be read
        IF (routine.find_twin(p_name, v_key)).id IS NULL THEN
            UPDATE queueworker.job SET unique_key = v_key WHERE id = j.id;
        END IF;
        v_twin := queueworker.add_unique_job(p_name, j.queue, j.priority, NULL, j.args, v_key, j.meta) -> 'ids' ->> 0;
        IF v_twin <> j.id THEN
            PERFORM routine.prune_later(
                routine.cancel_unclaimed(ARRAY[j.id], format('It was debounced: job %s runs in its place.', v_twin)),
                statement_timestamp()
            );
        END IF;
        v_count := v_count + 1;
    END LOOP;
    RETURN v_count;
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    RETURN 0;  -- an open transaction has one of the keys, so the jobs run as they are
END $$;
