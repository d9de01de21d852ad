-- For a later step of a chain that was cancelled before its turn, version 1 kept the delay as run_at - created_at.
UPDATE queueworker.finished_job SET delay = run_at - created_at
WHERE state = 'cancelled' AND NOT has_runs AND run_at > created_at AND id IN (
    SELECT next_id FROM queueworker.finished_job WHERE state <> 'succeeded' AND next_id IS NOT NULL
    UNION ALL
    SELECT next_id FROM queueworker.job WHERE next_id IS NOT NULL
);
