-- Checkpoints. A run can save one only while the job still bears its claim, and it locks the job to do so. Ending the
-- run needs the same lock, so no checkpoint of an old run can arrive after the next run has begun.

-- For a job that this transaction has locked.
CREATE FUNCTION routine.keep_checkpoint(p_job bigint, p_claim bigint, p_number bigint, p_name text, p_value text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.job SET has_runs = true, losses = 0 WHERE id = p_job AND (NOT has_runs OR losses > 0);
    INSERT INTO queueworker.checkpoint AS old (job_id, claim_id, saved_at, number, name, value)
    VALUES (p_job, p_claim, clock_timestamp(), p_number, p_name, p_value)
    ON CONFLICT (job_id, name) DO UPDATE SET claim_id = p_claim, saved_at = excluded.saved_at, number = p_number, value = p_value
    WHERE old.claim_id <> p_claim OR old.number < p_number;  -- a try that was given up can arrive after a later save
END $$;

-- Save checkpoints of any number of jobs, and return a rules.checkpoints.Fate for each. It skips a locked job, since
-- waiting would hold up the rest.
CREATE FUNCTION routine.save_checkpoints(p_checkpoints json) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    c record;
    v_fates text[] := '{}';
BEGIN
    FOR c IN
        SELECT * FROM json_to_recordset(p_checkpoints) AS (job_id bigint, claim bigint, number bigint, name text, value text)
    LOOP
        PERFORM FROM queueworker.job WHERE id = c.job_id AND claim_id = c.claim FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM routine.keep_checkpoint(c.job_id, c.claim, c.number, c.name, c.value);
            v_fates := v_fates || 'saved'::text;
        ELSE
            PERFORM FROM queueworker.job WHERE id = c.job_id AND claim_id = c.claim;
            v_fates := v_fates || CASE WHEN FOUND THEN 'locked' ELSE 'refused' END;
        END IF;
    END LOOP;
    RETURN to_json(v_fates);
END $$;

-- This raises an error, because the caller's transaction must not commit.
CREATE FUNCTION routine.refuse_checkpoint(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE SQLSTATE 'QW016' USING MESSAGE = format(
        'this run no longer has job %s, so its transaction cannot commit: its worker was taken for dead, or the run has ended',
        p_job
    );
END $$;

-- Stage a checkpoint, which the caller's commit saves. The commit checks the claim again. The check here only lets a
-- run that has lost its job stop early.
CREATE FUNCTION routine.save_at_commit(p_job bigint, p_claim bigint, p_number bigint, p_name text, p_value text)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    INSERT INTO queueworker.pending_checkpoint (job_id, claim_id, saved_at, number, name, value)
    SELECT id, claim_id, now(), p_number, p_name, p_value FROM queueworker.job WHERE id = p_job AND claim_id = p_claim;
    IF NOT FOUND THEN
        PERFORM routine.refuse_checkpoint(p_job);
    END IF;
END $$;

-- Whether the run under this claim has saved anything. The lock keeps the answer true.
CREATE FUNCTION routine.has_saved(p_job bigint, p_claim bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queueworker.job WHERE id = p_job AND claim_id = p_claim FOR NO KEY UPDATE;
    RETURN EXISTS (SELECT FROM queueworker.checkpoint WHERE job_id = p_job AND claim_id = p_claim);
END $$;
