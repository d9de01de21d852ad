-- How the operator, whatever its release, settles the jobs of a worker that the kernel or the kubelet has killed.

-- For a pod that has left no flight record to name its worker. Null if it had none, or that one has left in good order.
CREATE OR REPLACE FUNCTION queueworker.last_worker_in_pod(p_pod_uid text) RETURNS json LANGUAGE sql AS $$
    SELECT json_build_object('id', id, 'clean_claim', clean_claim)
    FROM queueworker.worker WHERE pod_uid = p_pod_uid ORDER BY started_at DESC LIMIT 1
$$;

-- The worker's name, its jobs and their options. Null if it is not from that pod, or has been settled.
CREATE OR REPLACE FUNCTION queueworker.killed_worker(p_worker text, p_pod_uid text) RETURNS json LANGUAGE sql
SET enable_seqscan = off SET jit = off AS $$
    SELECT json_build_object(
        'name', name,
        'policies', (SELECT coalesce(json_object_agg(key, value), '{}') FROM jsonb_each(policies) WHERE key IN (
            SELECT name FROM queueworker.job
            WHERE id = ANY (ARRAY(SELECT unnest(job_ids) FROM queueworker.claim WHERE worker_id = p_worker))
        )),
        'jobs', routine.claimed_jobs(ARRAY(SELECT id FROM queueworker.claim WHERE worker_id = p_worker))::json
    )
    FROM queueworker.worker WHERE id = p_worker AND pod_uid = p_pod_uid AND NOT oom_settled
$$;

-- Apply the transitions, unless this worker has been settled already, which gives null. p_verdicts has the flight
-- record's verdict on each running job. It corrects the history of jobs that a rescue has already returned as lost. The
-- answer lists the jobs that were settled and those that were corrected.
CREATE OR REPLACE FUNCTION queueworker.settle_killed_worker(p_worker text, p_transitions json, p_verdicts json) RETURNS json
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    v_settled bigint[];
    v_corrected bigint[];
BEGIN
    UPDATE queueworker.worker SET oom_settled = true, expires_at = least(expires_at, now())
    WHERE id = p_worker AND NOT oom_settled;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    v_settled := routine.settle_claims(p_transitions, ARRAY(SELECT id FROM queueworker.claim WHERE worker_id = p_worker));
    v_corrected := ARRAY(
        SELECT id FROM json_to_recordset(p_verdicts) AS (id bigint, outcome text, error text, peak_memory bigint)
        WHERE routine.correct_loss(p_worker, id, outcome, error, peak_memory)
    );
    RETURN json_build_object('settled', v_settled, 'corrected', ARRAY(
        SELECT json_build_array(id, 0, name, queue) FROM queueworker.any_job WHERE id = ANY (v_corrected)
    ));
END $$;
