-- For lists and groups of failed jobs, which any number of cancelled ones must not push out of sight.
CREATE INDEX CONCURRENTLY finished_job_failed_id ON queueworker.finished_job (id) WHERE state = 'failed';
