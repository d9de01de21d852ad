-- Version 1 linked a chain only forwards. Steps that are enqueued since the step `producers` come with both links.
UPDATE queueworker.job step SET after_id = earlier.id
FROM (SELECT id, next_id FROM queueworker.job UNION ALL SELECT id, next_id FROM queueworker.finished_job) AS earlier
WHERE step.id = earlier.next_id AND step.after_id IS NULL;

UPDATE queueworker.finished_job step
SET after_id = earlier.id, was_dependent = step.state = 'cancelled' AND NOT step.has_runs,
    cancelled_by = CASE WHEN step.error = 'An earlier job of its chain did not succeed.' THEN 'cancelled_step' END
FROM (SELECT id, next_id FROM queueworker.job UNION ALL SELECT id, next_id FROM queueworker.finished_job) AS earlier
WHERE step.id = earlier.next_id AND step.state <> 'succeeded';
