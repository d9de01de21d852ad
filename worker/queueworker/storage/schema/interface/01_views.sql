-- A later release may add columns at the end of a view, and change nothing else about its shape.

-- Convert stored JSON to jsonb, which cannot hold every JSON value. An escaped NUL or lone surrogate becomes U+FFFD,
-- and anything else that jsonb refuses gives null. An error would let one row stop a statement about many.
CREATE OR REPLACE FUNCTION queueworker.as_jsonb(p_json text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN p_json::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
    BEGIN
        -- With escaped backslashes out of the way first, every backslash that is left begins an escape.
        RETURN regexp_replace(
            replace(p_json, E'\\\\', E'\\u005c'),
            E'\\\\u(0000|d[89ab]..(?!\\\\ud[c-f])|(?<!\\\\ud[89ab]..\\\\u)d[c-f]..)', E'\\\\ufffd', 'gi'
        )::jsonb;
    EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
        RETURN NULL;
    END;
END $$;
-- Whoever may read the views needs it, also where functions are private by default.
GRANT EXECUTE ON FUNCTION queueworker.as_jsonb TO PUBLIC;

-- Whether a job has missed its deadline. The index is job_expiring. A job that waits for other jobs has no deadline
-- yet. This is in the interface because a view calls it.
CREATE OR REPLACE FUNCTION queueworker.is_expired(p_run_at timestamptz, p_expires interval, p_waits_for text, p_claim bigint)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT p_expires IS NOT NULL AND coalesce(p_waits_for, '') NOT IN ('predecessor', 'batch') AND p_claim IS NULL
       AND timezone('UTC', p_run_at) + p_expires <= timezone('UTC', statement_timestamp())
$$;
GRANT EXECUTE ON FUNCTION queueworker.is_expired TO PUBLIC;

-- Whether some job has expired that no worker has moved to finished_job yet.
CREATE OR REPLACE FUNCTION queueworker.any_expired() RETURNS boolean LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    SELECT (
        SELECT true FROM queueworker.job WHERE queueworker.is_expired(run_at, expires, waits_for, claim_id)
        ORDER BY timezone('UTC', run_at) + expires LIMIT 1
    ) IS NOT NULL
$$;
GRANT EXECUTE ON FUNCTION queueworker.any_expired TO PUBLIC;

-- For the control layer. It has the JSON as text, which can be cut short without being parsed.
-- An expired job shows as cancelled at once, also where no worker is running that could move it to finished_job.
CREATE OR REPLACE VIEW queueworker.any_job AS
SELECT false AS finished, j.id, j.name, j.queue, j.args,
       CASE WHEN j.claim_id IS NOT NULL THEN 'running'
            WHEN queueworker.is_expired(j.run_at, j.expires, j.waits_for, j.claim_id) THEN 'cancelled'
            WHEN j.waits_for IN ('predecessor', 'batch') OR j.next_key IS NOT NULL
                OR (j.waits_for = 'time' AND j.run_at > statement_timestamp()) THEN 'scheduled'
            ELSE 'ready' END COLLATE "C" AS state,
       j.attempts, NULL::text COLLATE "C" AS failure_reason,
       CASE WHEN queueworker.is_expired(j.run_at, j.expires, j.waits_for, j.claim_id) THEN 'It expired before it could start.'
            ELSE (SELECT r.error FROM queueworker.run r WHERE r.job_id = j.id AND j.has_runs ORDER BY r.finished_at DESC LIMIT 1)
       END AS error,
       j.run_at, j.created_at,
       (SELECT c.claimed_at FROM queueworker.claim c WHERE c.id = j.claim_id) AS started_at,
       CASE WHEN queueworker.is_expired(j.run_at, j.expires, j.waits_for, j.claim_id)
            THEN greatest(j.run_at + j.expires, j.created_at) END AS finished_at,
       j.priority, coalesce(j.unique_key, j.next_key) AS unique_key,
       (SELECT w.name FROM queueworker.claim c JOIN queueworker.worker w ON w.id = c.worker_id
        WHERE c.id = j.claim_id) AS worker,
       NULL::bigint AS peak_memory, NULL::bigint AS memory_limit,
       CASE WHEN j.next_key IS NOT NULL THEN 'predecessor' ELSE nullif(j.waits_for, 'time') END AS held_for,
       CASE WHEN j.occasion IS NULL THEN j.batch_id END AS batch_id, CASE WHEN j.next_id > 0 THEN j.next_id END AS next_id,
       j.progress, j.progress_note,
       NULL::text AS result, num_nonnulls(j.batch_id, j.after_id, j.next_id) > 0 AS in_pipeline
FROM queueworker.job j
UNION ALL
SELECT true, id, name, queue, args, state, attempts, failure_reason, error, run_at, created_at, started_at,
       finished_at, priority, unique_key, worker, peak_memory, memory_limit,
       NULL::text COLLATE "C", CASE WHEN occasion IS NULL THEN batch_id END, CASE WHEN next_id > 0 THEN next_id END, NULL::real,
       NULL::text, result, num_nonnulls(batch_id, after_id, next_id) > 0
FROM queueworker.finished_job;

CREATE OR REPLACE VIEW queueworker.jobs AS
SELECT id, name, queue, queueworker.as_jsonb(args) AS args, state, attempts, failure_reason, error, run_at, created_at,
       started_at, finished_at, priority, unique_key, worker, peak_memory, held_for, batch_id, next_id, progress,
       progress_note, queueworker.as_jsonb(result) AS result
FROM queueworker.any_job;

CREATE OR REPLACE VIEW queueworker.runs AS
SELECT job_id, outcome, error, worker, started_at, finished_at, peak_memory FROM queueworker.run;
