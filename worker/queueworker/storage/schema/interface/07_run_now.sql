-- timed or dependent -> due. Returns the ids that it changed. A claim puts each job in line for its limit.
-- A successor only gives up its delay, since two jobs with one key never run at once.
CREATE OR REPLACE FUNCTION queueworker.run_now(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v_ids bigint[];
    v_queues text[];
BEGIN
    PERFORM routine.lock_with_pipelines(p_ids);
    WITH due AS (
        UPDATE queueworker.job SET waits_for = CASE WHEN next_key IS NOT NULL THEN 'time' END, run_at = statement_timestamp()
        WHERE id = ANY (ARRAY(
            SELECT id FROM queueworker.job
            WHERE id = ANY (p_ids)
              AND CASE waits_for WHEN 'time' THEN run_at > statement_timestamp() ELSE waits_for IN ('predecessor', 'batch') END
              AND (next_key IS NULL OR waits_for = 'time')
            ORDER BY id FOR NO KEY UPDATE
        ))
        RETURNING id, queue
    )
    SELECT coalesce(array_agg(id), '{}'), array_agg(DISTINCT queue) INTO v_ids, v_queues FROM due;
    PERFORM queueworker.wake(queue) FROM unnest(v_queues) AS queue;
    RETURN v_ids;
END $$;
