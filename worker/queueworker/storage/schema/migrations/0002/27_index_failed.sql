-- For lists and groups of failed jobs, which any number of cancelled ones must not push out of sight.
-- One index on (state, id) would not do for both: through the view any_job, the planner does not see its order.
CREATE INDEX CONCURRENTLY finished_job_failed_id ON queueworker.finished_job (id) WHERE state = 'failed';
