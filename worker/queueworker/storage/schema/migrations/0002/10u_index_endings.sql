-- For lists of failed jobs and of cancelled ones. Any number of the one kind must not push the other out of sight.
CREATE INDEX CONCURRENTLY finished_job_by_state ON queueworker.finished_job (state, id) WHERE state <> 'succeeded';
