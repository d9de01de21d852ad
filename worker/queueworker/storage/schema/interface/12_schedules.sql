-- Schedules that are set at run time.

-- Set one. p_first is the next tick of p_cron. If the timing is as it was, the next tick stays.
CREATE OR REPLACE FUNCTION queueworker.put_schedule(
    p_name text, p_cron text, p_timezone text, p_first timestamptz, p_every double precision,
    p_job_name text, p_queue text, p_placement text, p_args text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_every interval := make_interval(secs => p_every);
BEGIN
    INSERT INTO queueworker.schedule AS s
        (at_run_time, name, cron, timezone, every, next_run_at, job_name, queue, placement, args)
    VALUES (true, p_name, p_cron, p_timezone, v_every, coalesce(p_first, clock_timestamp() + v_every),
            p_job_name, p_queue, p_placement, p_args)
    ON CONFLICT (at_run_time, name) DO UPDATE
    SET cron = p_cron, timezone = p_timezone, every = v_every,
        job_name = p_job_name, queue = p_queue, placement = p_placement, args = p_args,
        next_run_at = CASE WHEN (s.cron, s.timezone, s.every) IS NOT DISTINCT FROM (p_cron, p_timezone, v_every)
                           THEN s.next_run_at ELSE excluded.next_run_at END,
        last_job_id = CASE WHEN (s.job_name, s.queue) = (p_job_name, p_queue) THEN s.last_job_id END;
END $$;

-- The way in from other languages. It takes no cron line, because the database could not check one.
CREATE OR REPLACE FUNCTION queueworker.set_schedule(
    name text, job text, every interval, args jsonb DEFAULT '{}', queue text DEFAULT 'default',
    priority integer DEFAULT 0, unique_key text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_problem text := CASE
        WHEN coalesce(length(name), 0) NOT BETWEEN 1 AND 200 OR name ~ '[[:cntrl:]]'
            THEN 'name must have 1 to 200 printable characters'
        WHEN coalesce(length(job), 0) NOT BETWEEN 1 AND 200 THEN 'job must have 1 to 200 characters'
        WHEN every IS NULL OR every NOT BETWEEN '100 ms' AND '36500 days' OR date_trunc('month', every) <> '0'
            THEN 'every must be from 100 ms to 36500 days, without months or years, whose length varies'
        WHEN octet_length(args::text) > 1024 * 1024 THEN 'args must be at most 1 MiB; pass a reference instead'
        ELSE routine.problem_with_job(job, args, queue, NULL, priority, unique_key)
    END;
BEGIN
    IF v_problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'queueworker.set_schedule: ' || v_problem;
    END IF;
    PERFORM queueworker.put_schedule(
        name, NULL, 'UTC', NULL, date_part('epoch', every), job, queue,
        jsonb_strip_nulls(jsonb_build_object('priority', nullif(priority, 0), 'unique_key', unique_key))::text, args::text
    );
END $$;

-- Returns whether there was one. Jobs that it has enqueued stay.
CREATE OR REPLACE FUNCTION queueworker.remove_schedule(name text) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM queueworker.schedule s WHERE s.at_run_time AND s.name = remove_schedule.name;
    RETURN FOUND;
END $$;
