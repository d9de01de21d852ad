-- Most rows are converted here, a few thousand in each transaction. The last step does those that come meanwhile.
DECLARE
    v_after bigint := 0;
BEGIN
    WHILE v_after IS NOT NULL LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        WITH converted AS (
            UPDATE queueworker.job
            SET waits_for = CASE WHEN scheduled THEN coalesce(held_for, 'time') END,
                delay = CASE WHEN held_for IN ('predecessor', 'batch') AND run_at > created_at THEN run_at - created_at END
            WHERE id = ANY (ARRAY(
                SELECT id FROM queueworker.job
                WHERE id > v_after AND waits_for IS DISTINCT FROM CASE WHEN scheduled THEN coalesce(held_for, 'time') END
                ORDER BY id LIMIT 5000 FOR NO KEY UPDATE SKIP LOCKED
            ))
            RETURNING id
        )
        SELECT max(id) INTO v_after FROM converted;
    END LOOP;
END;
