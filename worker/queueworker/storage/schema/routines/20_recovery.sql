-- Settling jobs whose worker cannot report on them.

-- The jobs that are still under these claims, as a JSON array.
CREATE FUNCTION routine.claimed_jobs(p_claims bigint[]) RETURNS text LANGUAGE sql STABLE
SET enable_seqscan = off SET jit = off AS $$
    SELECT '[' || coalesce(string_agg((
        SELECT string_agg(routine.describe(j), ',') FROM queueworker.job j
        WHERE j.id = ANY (c.job_ids) AND j.claim_id = c.id
    ), ','), '') || ']'
    FROM queueworker.claim c WHERE c.id = ANY (p_claims)
$$;

-- Those of the claims' jobs that are gone, or that another transaction has locked. Waiting for one would hold up the rest.
CREATE FUNCTION routine.locked_jobs(p_claims bigint[]) RETURNS bigint[] LANGUAGE sql
SET enable_seqscan = off SET jit = off AS $$
    WITH claimed AS (SELECT unnest(job_ids) AS id FROM queueworker.claim WHERE id = ANY (p_claims))
    SELECT ARRAY(
        SELECT id FROM claimed
        EXCEPT SELECT id FROM (
            SELECT id FROM queueworker.job WHERE id = ANY (ARRAY(SELECT id FROM claimed)) FOR UPDATE SKIP LOCKED
        ) AS free
    )
$$;

-- Apply transitions, then close those of these claims that have no job left, whatever their count says.
CREATE FUNCTION routine.settle_claims(p_transitions json, p_claims bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    v_settled bigint[] := routine.settle(p_transitions, NULL);
BEGIN
    PERFORM routine.recount_claims(p_claims);
    RETURN v_settled;
END $$;

-- Picks one worker for a duty that is enough for all. Null if no worker is alive.
CREATE FUNCTION routine.is_oldest_worker(p_worker text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT id = p_worker FROM queueworker.worker WHERE expires_at > now() ORDER BY started_at LIMIT 1
$$;

-- Give each orphan, a running job that no claim holds, a claim without a worker. The next rescue settles those.
--
-- No index finds running jobs, so this reads p_pages of the table. The clock picks which, and moves on every five
-- seconds. Only the oldest live worker does it.
CREATE FUNCTION routine.adopt_orphans(p_worker text, p_pages integer) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    v_stretches bigint := pg_relation_size('queueworker.job') / current_setting('block_size')::bigint / p_pages + 1;
    v_first bigint := floor(date_part('epoch', now()) / 5)::bigint % v_stretches * p_pages;
BEGIN
    IF NOT routine.is_oldest_worker(p_worker) THEN
        RETURN;
    END IF;
    INSERT INTO queueworker.claim (id, claimed_at, worker_id, queue, job_ids, remaining)
    SELECT claim_id, now(), '', min(queue), array_agg(id), count(*) FROM queueworker.job
    WHERE ctid >= format('(%s,0)', v_first)::tid AND ctid < format('(%s,0)', v_first + p_pages)::tid AND claim_id IS NOT NULL
    GROUP BY claim_id HAVING NOT EXISTS (SELECT FROM queueworker.claim c WHERE c.id = claim_id)
    ON CONFLICT DO NOTHING;
END $$;

-- Where a lease rescue has already returned a job as lost, put the real cause into its history. Returns whether it had.
CREATE FUNCTION routine.correct_loss(p_worker text, p_job bigint, p_outcome text, p_error text, p_peak bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.run SET outcome = p_outcome, error = p_error, peak_memory = p_peak
    WHERE job_id = p_job AND worker_id = p_worker AND outcome = 'worker_lost';
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE queueworker.finished_job SET failure_reason = 'oom_killed', error = p_error, peak_memory = p_peak
    WHERE id = p_job AND failure_reason = 'worker_lost' AND p_outcome = 'oom_killed'
      AND p_worker = (SELECT worker_id FROM queueworker.run WHERE job_id = p_job ORDER BY finished_at DESC LIMIT 1);
    RETURN true;
END $$;
