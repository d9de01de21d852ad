-- Members that are enqueued since the step `producers` are listed already.
INSERT INTO queueworker.member_list (batch_id, parts)
SELECT batch_id, array_agg(id ORDER BY id) FROM (
    SELECT id, batch_id, (row_number() OVER (PARTITION BY batch_id ORDER BY id) - 1) / 2000 AS list
    FROM (SELECT id, batch_id FROM queueworker.job UNION ALL SELECT id, batch_id FROM queueworker.finished_job) AS every_job
    WHERE batch_id IN (SELECT id FROM queueworker.batch EXCEPT SELECT batch_id FROM queueworker.member_list)
) AS members
GROUP BY batch_id, list ORDER BY batch_id, list;

UPDATE queueworker.batch
SET cancelled_by = CASE WHEN failed > allowed_failures THEN 'allowed_failures' ELSE 'cancel_batch' END
WHERE cancelled_at IS NOT NULL;

UPDATE queueworker.finished_job member SET cancelled_by = b.cancelled_by FROM queueworker.batch b
WHERE member.batch_id = b.id AND member.state = 'cancelled' AND member.error = 'Its batch was cancelled.';

-- Version 1 had the batch of a completion job only in its meta.
UPDATE queueworker.job j SET batch_id = b.id, after_id = -b.id, occasion = completion.key
FROM queueworker.batch b, jsonb_each_text(b.completions) AS completion WHERE j.id = completion.value::bigint;

UPDATE queueworker.finished_job j
SET batch_id = b.id, after_id = -b.id, occasion = completion.key, was_dependent = j.state = 'cancelled' AND NOT j.has_runs
FROM queueworker.batch b, jsonb_each_text(b.completions) AS completion
WHERE j.id = completion.value::bigint AND j.state <> 'succeeded';
