-- What the interface's functions for producers share.

CREATE FUNCTION routine.sent_rule(p_name text, p_sent jsonb) RETURNS queueworker.job_rule LANGUAGE sql STABLE AS $$
    SELECT jsonb_populate_record(NULL::queueworker.job_rule, p_sent || jsonb_build_object('name', p_name))
$$;

-- The rule that workers have declared for the name, or else the one that the producer has sent. Without one, all null.
CREATE FUNCTION routine.rule_for(p_name text, p_sent jsonb) RETURNS queueworker.job_rule LANGUAGE plpgsql STABLE AS $$
DECLARE
    r queueworker.job_rule;
BEGIN
    SELECT * INTO r FROM queueworker.job_rule WHERE name = p_name;
    IF NOT FOUND AND p_sent IS NOT NULL THEN
        r := routine.sent_rule(p_name, p_sent);
    END IF;
    RETURN r;
END $$;

-- A claim would line these jobs up too, but only once it has reached them.
CREATE FUNCTION routine.line_up_new(r queueworker.job_rule, p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF routine.mark_of(r) IS NOT NULL THEN
        PERFORM routine.line_up(r, p_ids);
    END IF;
END $$;

-- add_jobs for calls of a debounced job that come without a key. Only a single call is told that it is a duplicate.
CREATE FUNCTION routine.add_debounced(
    r queueworker.job_rule, p_queue text, p_priority integer, p_run_at timestamptz, p_args text, p_meta text, p_batch bigint
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_answers json[] := ARRAY(
        SELECT queueworker.add_unique_job(
            r.name, p_queue, p_priority, p_run_at, args,
            routine.key_of_arguments(queueworker.as_jsonb(args), r.debounce_defaults), p_meta, p_batch
        ) FROM string_to_table(p_args, chr(30)) AS args
    );
BEGIN
    RETURN CASE WHEN cardinality(v_answers) = 1 THEN v_answers[1]
                ELSE json_build_object('ids', ARRAY(SELECT answer -> 'ids' -> 0 FROM unnest(v_answers) AS answer)) END;
END $$;

-- What is wrong with a job from a producer in SQL, if anything.
CREATE FUNCTION routine.problem_with_job(name text, args jsonb, queue text, run_at timestamptz, priority integer, unique_key text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN coalesce(length(name), 0) NOT BETWEEN 1 AND 200 THEN 'name must have 1 to 200 characters'
        WHEN jsonb_typeof(args) IS DISTINCT FROM 'object'
            THEN 'args must be a JSON object of arguments by name, such as {"order_id": 42}'
        WHEN queue IS NULL OR length(queue) > 100 OR queue !~ '^[A-Za-z0-9][A-Za-z0-9_.:-]*$'
            THEN format('queue %L must be up to 100 letters, digits and _.:- and start with a letter or digit', queue)
        WHEN NOT isfinite(run_at) THEN 'run_at must be finite'
        WHEN priority IS NULL OR priority NOT BETWEEN -1000000000 AND 1000000000
            THEN 'priority must be between -1000000000 and 1000000000'
        WHEN octet_length(unique_key) > 1000 THEN 'unique_key must be at most 1000 bytes; hash a longer one'
    END
$$;

CREATE FUNCTION routine.problem_with_options(timeout interval, tries integer, expires interval, meta jsonb)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN timeout <= '0' OR timeout > '100 years' THEN 'timeout must be more than 0 and at most 100 years'
        WHEN expires <= '0' OR expires > '100 years' THEN 'expires must be more than 0 and at most 100 years'
        WHEN tries NOT BETWEEN 1 AND 1000000000 THEN 'tries must be between 1 and 1000000000'
        WHEN jsonb_typeof(meta) <> 'object' OR meta @? 'strict $.* ? (@.type() != "string")'
            THEN 'meta must be a JSON object of strings, such as {"source": "api"}'
        WHEN meta @? '$.keyvalue() ? (@.key starts with "queueworker.")'
            THEN 'keys of meta that start with "queueworker." are reserved'
        WHEN octet_length(meta::text) > 64 * 1024 THEN 'meta must be at most 64 KiB; pass an argument instead'
    END
$$;
