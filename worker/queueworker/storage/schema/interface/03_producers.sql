-- What producers call. Those that add jobs answer {"ids": [...]}, with "duplicate": true if the job was there already.

-- Add jobs that differ only in their arguments. p_args has chr(30) between those, which JSON cannot contain.
-- p_by_name is for a caller without the job's code, which cannot know that the job is debounced and needs a key.
CREATE OR REPLACE FUNCTION queueworker.add_jobs(
    p_name text, p_queue text, p_priority integer, p_run_at timestamptz, p_args text,
    p_meta text DEFAULT NULL, p_batch bigint DEFAULT NULL, p_rule jsonb DEFAULT NULL, p_by_name boolean DEFAULT false
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := statement_timestamp();
    v_run_at timestamptz := coalesce(p_run_at, v_now);
    v_waits_for text := CASE WHEN v_run_at > v_now THEN 'time' END;
    r queueworker.job_rule;
    v_expires interval;
    v_ids bigint[];
BEGIN
    -- Most jobs have no rule and no meta. They call no routine, since each call adds about 3% to an enqueue.
    SELECT * INTO r FROM queueworker.job_rule WHERE name = p_name;
    IF FOUND OR p_rule IS NOT NULL OR p_meta IS NOT NULL THEN
        IF NOT FOUND AND p_rule IS NOT NULL THEN
            r := routine.sent_rule(p_name, p_rule);
        END IF;
        IF p_by_name AND r.debounce IS NOT NULL THEN
            RETURN routine.add_debounced(r, p_queue, p_priority, p_run_at, p_args, p_meta, p_batch);
        END IF;
        v_expires := routine.expires_of(p_meta, r.expires);
    END IF;
    IF strpos(p_args, chr(30)) > 0 THEN
        WITH inserted AS (
            INSERT INTO queueworker.job (name, queue, priority, run_at, created_at, waits_for, wakes, meta, batch_id, args, expires)
            SELECT p_name, p_queue, p_priority, v_run_at, v_now, v_waits_for, n = 1 AND v_waits_for IS NULL, p_meta, p_batch, args,
                   v_expires
            FROM string_to_table(p_args, chr(30)) WITH ORDINALITY AS each_job (args, n)
            RETURNING id
        )
        SELECT array_agg(id) INTO v_ids FROM inserted;
    ELSE  -- a third cheaper than the form above
        INSERT INTO queueworker.job (name, queue, priority, run_at, created_at, waits_for, wakes, meta, batch_id, args, expires)
        VALUES (p_name, p_queue, p_priority, v_run_at, v_now, v_waits_for, v_waits_for IS NULL, p_meta, p_batch, p_args, v_expires)
        RETURNING ARRAY[id] INTO v_ids;
    END IF;
    IF r.name IS NOT NULL AND v_waits_for IS NULL THEN
        PERFORM routine.line_up_new(r, v_ids);
    END IF;
    RETURN json_build_object('ids', v_ids);
END $$;

-- add_jobs for many groups in one INSERT, since each INSERT has to set up all indexes and checks anew. A group has the
-- fields of rules.new_job.Placement, and `args`. p_rules has every name, with the rule that the producer knows or null.
CREATE OR REPLACE FUNCTION queueworker.add_mixed_jobs(p_groups json, p_rules json, p_batch bigint) RETURNS json
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now timestamptz := statement_timestamp();
    v_rules queueworker.job_rule[] := ARRAY(
        SELECT r FROM json_each_text(p_rules), routine.rule_for(key, value::jsonb) AS r WHERE r.name IS NOT NULL
    );
    v_expires jsonb;
    v_ids bigint[];
BEGIN
    IF v_rules <> '{}' THEN
        SELECT jsonb_object_agg(name, expires) INTO v_expires FROM unnest(v_rules);
    END IF;
    WITH groups AS (
        SELECT *, coalesce(run_at, v_now + make_interval(secs => delay)) AS due,
               routine.expires_of(meta, (v_expires ->> name)::double precision) AS expires
        FROM ROWS FROM (json_to_recordset(p_groups) AS (
            name text, queue text, priority integer, run_at timestamptz, delay double precision, meta text, args text
        )) WITH ORDINALITY
    ), inserted AS (
        INSERT INTO queueworker.job (name, queue, priority, run_at, created_at, waits_for, wakes, meta, batch_id, args, expires)
        SELECT name, queue, priority, due, v_now, CASE WHEN due > v_now THEN 'time' END,
               n = 1 AND ordinality IN (SELECT min(ordinality) FROM groups WHERE due <= v_now GROUP BY queue),
               meta, p_batch, each_job.args, expires
        FROM groups, string_to_table(groups.args, chr(30)) WITH ORDINALITY AS each_job (args, n)
        RETURNING id
    )
    SELECT array_agg(id) INTO v_ids FROM inserted;
    IF v_rules <> '{}' THEN
        PERFORM routine.line_up_new(r, ids) FROM unnest(v_rules) AS r JOIN (
            SELECT name, array_agg(id) FILTER (WHERE waits_for IS NULL) AS ids FROM queueworker.job WHERE id = ANY (v_ids) GROUP BY name
        ) AS alike USING (name) WHERE ids IS NOT NULL;
    END IF;
    RETURN json_build_object('ids', v_ids);
END $$;

-- Add a job unless an unfinished one has its name and key. It waits for a twin that is not yet committed.
-- p_callers are the running jobs that may be making this call: a job is no twin of its own continuation.
-- p_tick is for the tick of a schedule, which does not hurry its twin.
CREATE OR REPLACE FUNCTION queueworker.add_unique_job(
    p_name text, p_queue text, p_priority integer, p_run_at timestamptz, p_args text, p_unique_key text,
    p_meta text DEFAULT NULL, p_batch bigint DEFAULT NULL, p_rule jsonb DEFAULT NULL, p_callers bigint[] DEFAULT NULL,
    p_tick boolean DEFAULT false
) RETURNS json LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_now timestamptz := statement_timestamp();
    r queueworker.job_rule := routine.rule_for(p_name, p_rule);
    v_run_at timestamptz := routine.wanted_at(p_run_at, r.debounce);
    v_waits_for text := CASE WHEN v_run_at > v_now THEN 'time' END;
    v_expires interval := routine.expires_of(p_meta, r.expires);
    v_id bigint;
    v_answer json;
BEGIN
    LOOP  -- again only if the key's jobs changed between two statements
        INSERT INTO queueworker.job
            (name, queue, priority, run_at, created_at, waits_for, wakes, meta, batch_id, args, unique_key, expires)
        SELECT p_name, p_queue, p_priority, v_run_at, v_now, v_waits_for, v_waits_for IS NULL, p_meta, p_batch, p_args, p_unique_key,
               v_expires
        WHERE NOT EXISTS (SELECT FROM queueworker.job WHERE name = p_name AND next_key = p_unique_key)
        ON CONFLICT (name, unique_key) WHERE unique_key IS NOT NULL DO NOTHING
        RETURNING id INTO v_id;
        EXIT WHEN FOUND;
        v_answer := routine.meet_twin(
            (p_name, p_unique_key, p_queue, p_priority, coalesce(p_run_at, v_now), p_rule, p_meta, p_args,
             coalesce(routine.expires_at(v_run_at, v_expires), 'infinity'), NULL, NULL, NULL, NULL, NULL, NULL),
            r, p_batch, p_callers, p_tick
        );
        IF v_answer IS NOT NULL THEN
            RETURN v_answer;
        END IF;
    END LOOP;
    IF r.name IS NOT NULL AND v_waits_for IS NULL THEN
        PERFORM routine.line_up_new(r, ARRAY[v_id]);
    END IF;
    RETURN json_build_object('ids', ARRAY[v_id]);
END $$;

-- The way in from other languages. It checks what the Python library checks before it sends any SQL.
CREATE OR REPLACE FUNCTION queueworker.enqueue(
    name text, args jsonb DEFAULT '{}', queue text DEFAULT 'default', run_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0, unique_key text DEFAULT NULL,
    timeout interval DEFAULT NULL, tries integer DEFAULT NULL, expires interval DEFAULT NULL, meta jsonb DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_args text := args::text;
    v_problem text := CASE
        WHEN octet_length(v_args) > 16 * 1024 * 1024 THEN 'args must be at most 16 MiB; pass a reference instead'
        ELSE routine.problem_with_job(name, args, queue, run_at, priority, unique_key)
    END;
    v_meta text;
BEGIN
    IF v_problem IS NULL AND num_nonnulls(timeout, tries, expires, meta) > 0 THEN
        v_problem := routine.problem_with_options(timeout, tries, expires, meta);
        v_meta := coalesce(meta, '{}') || jsonb_strip_nulls(jsonb_build_object(
            'queueworker.timeout', date_part('epoch', timeout)::text, 'queueworker.tries', tries::text,
            'queueworker.expires', date_part('epoch', expires)::text
        ));
    END IF;
    IF v_problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'queueworker.enqueue: ' || v_problem;
    END IF;
    RETURN CASE WHEN unique_key IS NULL THEN queueworker.add_jobs(name, queue, priority, run_at, v_args, v_meta, p_by_name => true)
                ELSE queueworker.add_unique_job(name, queue, priority, run_at, v_args, unique_key, v_meta) END -> 'ids' ->> 0;
END $$;
